//! Memory for the two back ends that run on the host.

mod batch_top;
mod buffer;
mod codes;
mod found;
mod huge_pages;
mod lend;
mod lent;
mod operands;
mod ops;
mod pages;
mod reading;
mod searches;
mod timer;
mod train;

pub(crate) use buffer::{HostBuffer, away};
pub(crate) use codes::{Block, Codes};
pub(crate) use found::{Found, Slots};
pub(crate) use huge_pages::huge_page_bytes;
pub(crate) use lend::{Loan, lend};
pub(crate) use lent::Words;
pub(super) use operands::with_operands;
pub(super) use ops::run;
pub(crate) use pages::Pages;
pub(crate) use reading::{Reading, Rows};
pub(super) use searches::{Kernels, Searches};
pub(crate) use timer::Timer;
pub(super) use train::row_starts;

use super::{Array, View};
use crate::{Result, memory::zeroed, plan::step::GuardState, shader::Shared};

pub(super) fn write(to: &View, words: &[u32]) -> Result<()> {
    to.buffer.host().write().words_mut()?[to.range()].copy_from_slice(words);
    Ok(())
}

pub(super) fn read(from: &[View]) -> Result<Vec<u32>> {
    let mut words = zeroed(from.iter().map(|view| view.len).sum())?;
    let mut start = 0;
    for view in from {
        let memory = view.buffer.host().read();
        words[start..][..view.len].copy_from_slice(&memory.words()?[view.range()]);
        start += view.len;
    }
    Ok(words)
}

pub(super) fn read_floats(from: &Array) -> Result<Vec<f32>> {
    read(from.views()).map(bytemuck::cast_vec)
}

pub(super) fn write_array<T: bytemuck::Pod>(to: &Array, values: &[T]) -> Result<()> {
    let words = bytemuck::cast_slice(values);
    to.pieces().try_for_each(|(held, view)| write(view, &words[held]))
}

pub(super) fn guard_state(guard: &View) -> Result<GuardState> {
    Ok(GuardState::from_words(&read(std::slice::from_ref(guard))?))
}
