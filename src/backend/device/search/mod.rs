//! A search on a device, as plain data.

mod copies;
mod launch;
mod operands;
mod plan;
mod screen;

pub(crate) use copies::Copies;
pub(crate) use launch::*;
pub(crate) use plan::{plan, screening};
pub(crate) use screen::{Screened, choose_screen};
