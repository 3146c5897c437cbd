use encase::ShaderType;

use super::{commands::Commands, kernel::Kernel};
use crate::{
    Result,
    backend::{Gather, GatherPart},
    shader::layout,
};

layout! {
    #[derive(ShaderType)]
    pub(super) struct GatherArgs {
        width: u32,
        /// In each number.
        bits: u32,
        sources_at: u32,
        /// The rows that the sources are for, counted from the new part's first.
        sources_row: u32,
        sources_len: u32,
        source_mask: u32,
        to_at: u32,
        to_len: u32,
        to_column: u32,
        from_at: u32,
        from_len: u32,
        from_row: u32,
        from_rows: u32,
        from_column: u32,
        from_width: u32,
        /// The numbers in each column that has a source, or 0 if rows are copied whole.
        depth: u32,
        columns_at: u32,
    }
}

pub(super) fn gather(commands: &mut Commands<'_>, op: &Gather) -> Result<()> {
    let (width, old_width, (columns, depth)) = (op.width, op.old_width(), op.column_sources());
    for GatherPart { sources: (rows, sources), from: (old, from), to: (new, to) } in
        op.parts(commands.gpu.limits.reach())
    {
        let words = to.len;
        let [(sources, sources_at), (columns, columns_at), (from, from_at), (to, to_at)] =
            [&sources, columns.unwrap_or(&sources), &from, &to].map(|view| commands.window(view));
        let args = GatherArgs {
            width: width as u32,
            bits: op.to.packing.bits() as u32,
            sources_at,
            sources_row: (rows.start - new.start / width) as u32,
            sources_len: rows.len() as u32,
            source_mask: op.source_mask,
            to_at,
            to_len: new.len() as u32,
            to_column: (new.start % width) as u32,
            from_at,
            from_len: old.len() as u32,
            from_row: (old.start / old_width) as u32,
            from_rows: (old.end.div_ceil(old_width) - old.start / old_width) as u32,
            from_column: (old.start % old_width) as u32,
            from_width: old_width as u32,
            depth: depth as u32,
            columns_at,
        };
        commands.launch_threads(Kernel::Gather, args, vec![sources, columns, from, to], words)?;
    }
    Ok(())
}
