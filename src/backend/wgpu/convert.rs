use bytemuck::{Pod, Zeroable};

use super::{commands::Commands, kernel::Kernel};
use crate::{Result, backend::Convert, numbers::BLOCK};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ConvertArgs {
    pub len: u32,
    pub from_packing: u32,
    pub from_at: u32,
    pub to_packing: u32,
    pub to_at: u32,
}

pub(super) fn convert(commands: &mut Commands<'_>, op: &Convert) -> Result<()> {
    let [from_packing, to_packing] = [&op.from, &op.to].map(|array| array.packing as u32);
    for (len, [from, to]) in op.runs(commands.gpu.limits.reach()) {
        let ((from, from_at), (to, to_at)) = (commands.window(&from), commands.window(&to));
        let args = ConvertArgs { len: len as u32, from_packing, from_at, to_packing, to_at };
        commands.launch_threads(Kernel::Convert, args, vec![from, to], len.div_ceil(BLOCK))?;
    }
    Ok(())
}
