//! What a back end is: its kind, its limits, the kernels that suit it, and what it has done.

mod backend_kind;
mod counters;
mod kernel_time;
mod limits;
mod profile;

pub use backend_kind::BackendKind;
pub use counters::Counters;
pub use kernel_time::KernelTime;
pub(crate) use kernel_time::Totals;
pub(crate) use limits::Limits;
pub use profile::{ProductKernel, Profile};
