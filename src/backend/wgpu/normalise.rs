use encase::ShaderType;

use super::{commands::Commands, kernel::Kernel};
use crate::{Result, backend::MatrixView, shader::layout};

layout! {
    #[derive(ShaderType)]
    pub(super) struct NormaliseArgs {
        count: u32,
        width: u32,
        from_at: u32,
        to_at: u32,
    }
}

pub(super) fn normalise(commands: &mut Commands<'_>, [from, to]: [&MatrixView; 2]) -> Result<()> {
    let (limits, width) = (commands.gpu.limits, from.width());
    let most = limits.rows_per_binding(width)?.min(limits.workgroups.saturating_pow(3));
    for [from, to] in from.array.zip(&to.array, most * width) {
        let count = from.len / width;
        let ((from, from_at), (to, to_at)) = (commands.window(&from), commands.window(&to));
        let args = NormaliseArgs { count: count as u32, width: width as u32, from_at, to_at };
        commands.launch(Kernel::Normalise, args, vec![from, to], count)?;
    }
    Ok(())
}
