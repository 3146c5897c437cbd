use encase::ShaderType;

use super::{commands::Commands, kernel::Kernel};
use crate::{Result, backend::Convert, numbers::BLOCK, shader::layout};

layout! {
    #[derive(ShaderType)]
    pub(super) struct ConvertArgs {
        len: u32,
        from_packing: u32,
        from_at: u32,
        to_packing: u32,
        to_at: u32,
        keep_bits: u32,
        keep_at: u32,
    }
}

pub(super) fn convert(commands: &mut Commands<'_>, op: &Convert) -> Result<()> {
    let [from_packing, to_packing] = [&op.from, &op.to].map(|array| array.packing as u32);
    for (len, views) in op.runs(commands.gpu.limits.reach()) {
        let [(from, from_at), (to, to_at), (keep, keep_at)] =
            views.map(|view| commands.window(&view));
        let (len32, keep_bits) = (len as u32, op.keep_bits());
        let args = ConvertArgs {
            len: len32,
            from_packing,
            from_at,
            to_packing,
            to_at,
            keep_bits,
            keep_at,
        };
        commands.launch_threads(
            Kernel::Convert,
            args,
            vec![from, keep, to],
            len.div_ceil(BLOCK),
        )?;
    }
    Ok(())
}
