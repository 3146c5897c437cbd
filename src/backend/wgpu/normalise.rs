use bytemuck::{Pod, Zeroable};

use super::{commands::Commands, kernel::Kernel};
use crate::{Result, backend::Array};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct NormaliseArgs {
    pub count: u32,
    pub width: u32,
    pub from_at: u32,
    pub to_at: u32,
}

pub(super) fn normalise(
    commands: &mut Commands<'_>,
    from: &Array,
    to: &Array,
    width: usize,
) -> Result<()> {
    let limits = commands.gpu.limits;
    let most = limits.rows_per_binding(width)?.min(limits.workgroups.saturating_pow(3));
    for [from, to] in from.zip(to, most * width) {
        let count = from.len / width;
        let ((from, from_at), (to, to_at)) = (commands.window(&from), commands.window(&to));
        let args = NormaliseArgs { count: count as u32, width: width as u32, from_at, to_at };
        commands.launch(Kernel::Normalise, args, vec![from, to], count)?;
    }
    Ok(())
}
