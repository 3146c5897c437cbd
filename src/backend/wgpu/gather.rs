use encase::ShaderType;

use super::{commands::Commands, kernel::Kernel};
use crate::{Result, backend::Gather, shader::layout};

layout! {
    #[derive(ShaderType)]
    pub(super) struct GatherArgs {
        width: u32,
        to_len: u32,
        to_column: u32,
        from_len: u32,
        from_row: u32,
        from_rows: u32,
        from_column: u32,
    }
}

/// Any new piece may draw on any old one, so each pair takes a dispatch. Both arrays are ours, so
/// each piece can be bound as it is.
pub(super) fn gather(commands: &mut Commands<'_>, op: &Gather<'_>) -> Result<()> {
    let width = op.width;
    for (new, to) in op.to.pieces() {
        let sources = &op.sources[new.start / width..new.end.div_ceil(width)];
        let sources = commands.gpu.filled("row indices", sources, wgpu::BufferUsages::STORAGE)?;
        for (old, from) in op.from.pieces() {
            let args = GatherArgs {
                width: width as u32,
                to_len: to.len as u32,
                to_column: (new.start % width) as u32,
                from_len: from.len as u32,
                from_row: (old.start / width) as u32,
                from_rows: (old.end.div_ceil(width) - old.start / width) as u32,
                from_column: (old.start % width) as u32,
            };
            let bindings = vec![sources.clone(), from.clone(), to.clone()];
            commands.launch_threads(Kernel::Gather, args, bindings, to.len)?;
        }
    }
    Ok(())
}
