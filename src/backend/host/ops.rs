//! The operations that move numbers about, on the host.

use std::slice::from_ref;

use super::{read, read_floats, write, write_array};
use crate::{
    Result,
    backend::{Array, Convert, Fill, Gather, MatrixView, Multiply, Op},
    memory::split,
    numbers::{BLOCK, BLOCK_WORDS, Packing},
};

/// Words that are copied out and back at a time.
const BATCH: usize = 1 << 16;

/// Two operations are in the back end's own arithmetic. `normalise` scales rows of the given width to
/// unit length.
pub(crate) fn run(
    op: &Op,
    normalise: &dyn Fn(&mut [f32], usize),
    multiply: &dyn Fn(&Multiply) -> Result<()>,
) -> Result<()> {
    match op {
        Op::Copy { from, to } => {
            from.zip(to, BATCH).try_for_each(|[from, to]| write(&to, &read(&[from])?))
        }
        Op::Write { to, words } => write(to, words),
        Op::Convert(op) => convert(op),
        Op::Fill(op) => fill(op),
        Op::Gather(op) => gather(op),
        Op::Multiply(op) => multiply(op),
        Op::Normalise { from, to } => map_rows([from, to], normalise),
    }
}

fn convert(op: &Convert) -> Result<()> {
    op.runs(BATCH).try_for_each(|(len, [from, to, keep])| {
        let mut values = op.from.packing.unpack(&read(&[from])?, len);
        if let Some(packing) = op.keep.as_ref().map(|keep| keep.packing) {
            let flags = read(&[keep])?;
            if flags.iter().all(|&word| word == u32::MAX) {
                return Ok(());
            }
            let old = read(from_ref(&to))?.into_iter().zip(packing.unpack(&flags, len));
            let kept = values.iter_mut().zip(old).filter(|(_, (_, flag))| flag.to_bits() != 0);
            kept.for_each(|(value, (old, _))| *value = f32::from_bits(old));
        }
        write(&to, &op.to.packing.pack(&values, None))
    })
}

fn fill(op: &Fill) -> Result<()> {
    let (packing, mut rows) = (op.to.packing, None);
    if let Some((width, bits)) = &op.rows {
        rows = Some((width, read(from_ref(bits))?));
    }
    for (part, start, view) in op.parts(usize::MAX) {
        let mut memory = view.buffer.host().write();
        let words = &mut memory.words_mut()?[view.range()];
        if rows.is_none() && packing == Packing::F32 {
            words[start..].fill(op.word);
            continue;
        }
        for block in split(0..part.len(), BLOCK) {
            let mut set = 0;
            let mut i = block.start.max(start);
            while i < block.end {
                let (is_chosen, end) = rows.as_ref().map_or((true, block.end), |(width, bits)| {
                    let row = (part.start + i) / *width;
                    let end = block.end.min((row + 1) * *width - part.start);
                    (bits[row / BLOCK] >> (row % BLOCK) & 1 == 1, end)
                });
                for (word, field) in (i..if is_chosen { end } else { i }).map(|i| packing.field(i))
                {
                    (words[word], set) = (words[word] & !field | op.word & field, set + 1);
                }
                i = end;
            }
            if packing.is_bytes() && set == block.len() {
                words[packing.words(block.start) + BLOCK_WORDS - 1] = 0;
            }
        }
    }
    Ok(())
}

fn gather(op: &Gather) -> Result<()> {
    let (old, mut new, packing) = (read(op.from.views())?, read(op.to.views())?, op.to.packing);
    // Each new row or column that has a source, with that.
    let pairs = |sources: &Array, count: usize| {
        let sources = read(sources.views())?.into_iter().map(|it| (it & op.source_mask) as usize);
        Result::<_>::Ok(Vec::from_iter(sources.enumerate().filter(|&(_, source)| source < count)))
    };
    let (columns, depth) = match &op.columns {
        Some(columns) => (pairs(&columns.sources, columns.from_count)?, columns.depth),
        None => (vec![(0, 0)], op.width),
    };
    for (row, old_row) in pairs(&op.sources, op.from_rows)? {
        for &(column, old_column) in &columns {
            let to = row * op.width + column * depth;
            let from = old_row * op.old_width() + old_column * depth;
            if !packing.is_packed() {
                new[to..][..depth].copy_from_slice(&old[from..][..depth]);
                continue;
            }
            for i in 0..depth {
                let [(to, field), (from, old_field)] = [to, from].map(|at| packing.field(at + i));
                let value = old[from] >> old_field.trailing_zeros() << field.trailing_zeros();
                new[to] = new[to] & !field | value & field;
            }
        }
    }
    write_array(&op.to, &new)
}

/// Rewrites the rows of `from` into `to`, several at a time.
fn map_rows([from, to]: [&MatrixView; 2], change: &dyn Fn(&mut [f32], usize)) -> Result<()> {
    split(0..from.rows(), (4 * BATCH).div_ceil(from.width())).try_for_each(|rows| {
        let mut values = read_floats(&from.slice(rows.clone()).array)?;
        change(&mut values, from.width());
        write_array(&to.slice(rows).array, &values)
    })
}
