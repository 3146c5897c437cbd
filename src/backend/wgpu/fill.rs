use encase::ShaderType;

use super::{
    commands::{Command, Commands},
    kernel::Kernel,
};
use crate::{
    Result,
    backend::{Fill, View},
    shader::layout,
};

layout! {
    #[derive(ShaderType)]
    pub(super) struct FillArgs {
        word: u32,
        /// In each number.
        bits: u32,
        to_at: u32,
        words: u32,
        /// The numbers to set, counted from the first in the part.
        start: u32,
        end: u32,
        /// 0 to set them in every row.
        width: u32,
        first_row: u32,
        first_column: u32,
    }
}

pub(super) fn fill(commands: &mut Commands<'_>, op: &Fill) -> Result<()> {
    let can_clear = |view: &View| view.buffer.wgpu().usage().contains(wgpu::BufferUsages::COPY_DST);
    if op.is_clear() && op.to.views().iter().all(can_clear) {
        op.to.views().iter().for_each(|view| commands.push(Command::Clear(view.clone())));
        return Ok(());
    }
    let (width, rows) = match &op.rows {
        Some(rows) => rows.clone(),
        None => (0, commands.gpu.storage("no rows", 0)?),
    };
    for (part, start, view) in op.parts(commands.gpu.limits.reach()) {
        let (to, to_at) = commands.window(&view);
        let args = FillArgs {
            word: op.word,
            bits: op.to.packing.bits() as u32,
            to_at,
            words: view.len as u32,
            start: start as u32,
            end: part.len() as u32,
            width: width as u32,
            first_row: (part.start / width.max(1)) as u32,
            first_column: (part.start % width.max(1)) as u32,
        };
        commands.launch_threads(Kernel::Fill, args, vec![rows.clone(), to], view.len)?;
    }
    Ok(())
}
