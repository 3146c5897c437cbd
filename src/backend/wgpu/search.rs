//! One batch of a search: for each page of the shortlists, walk the atoms, sort, and emit.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{
    commands::{Command, Commands},
    kernel::{ABSENT, Field, Kernel},
};
use crate::{
    Result,
    backend::{Array, Scratch, Search, View},
    data::{Rank, split},
    plan::tiles::{MAX_FLOPS_AT_ONCE, ROW_STATE},
};

/// Up to this many rows, reading the atoms is all that matters.
const FEW_ROWS: usize = 8;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SearchArgs {
    pub rows: u32,
    pub atoms: u32,
    pub width: u32,
    pub first_atom: u32,
    pub rows_at: u32,
    pub atoms_at: u32,
    pub bias_at: u32,
    pub mask_at: u32,
    pub by_magnitude: u32,
    pub capacity: u32,
    pub page: u32,
    pub later_page: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct EmitArgs {
    pub field: u32,
    pub at: u32,
    pub len: u32,
    pub first_row: u32,
    pub first_slot: u32,
    pub stride: u32,
    pub page_start: u32,
    pub page_end: u32,
    pub capacity: u32,
}

pub(super) fn search(
    commands: &mut Commands<'_>,
    op: &Search<'_>,
    scratch: &mut Scratch,
) -> Result<()> {
    let (rows, capacity) = (op.row_count(), op.tiling.capacity());
    let lists = vec![
        scratch.get(commands.gpu, "row states", rows * ROW_STATE)?,
        scratch.get(commands.gpu, "candidates", 2 * rows * capacity)?,
    ];
    commands.push(Command::Clear(lists[0].clone()));
    let mut batch = Batch { commands, op, lists, flops: 0 };

    for page in split(0..op.top().max(1), op.tiling.page) {
        let args = SearchArgs {
            rows: rows as u32,
            width: op.atoms.width as u32,
            by_magnitude: (op.rank == Rank::Magnitude).into(),
            capacity: capacity as u32,
            page: page.len() as u32,
            later_page: (page.start > 0).into(),
            ..SearchArgs::default()
        };
        for mut tile in op.tiling.walk(op.atoms.count) {
            while !tile.is_empty() {
                tile.start += batch.product(args, tile.clone())?;
            }
            batch.for_each_row(Kernel::Select, args)?;
        }
        batch.for_each_row(Kernel::Sort, args)?;

        let results = &op.results;
        // The last page also clears the slots that a dictionary smaller than s cannot fill.
        let last = page.end >= op.top();
        let slots = page.start..if last { results.stride } else { page.end };
        batch.emit(Field::Atoms, &results.atoms, results.stride, slots.clone())?;
        batch.emit(Field::Scores, &results.scores, results.stride, slots)?;
        if last {
            batch.emit(Field::Counts, &results.counts, 1, 0..1)?;
        }
    }
    Ok(())
}

struct Batch<'a, 'g> {
    commands: &'a mut Commands<'g>,
    op: &'a Search<'a>,
    /// The first two bindings of every kernel here.
    lists: Vec<View>,
    /// Since the last flush.
    flops: u64,
}

impl Batch<'_, '_> {
    /// Scores as many of `tile`'s atoms as are contiguous in all their arrays, and says how many.
    fn product(&mut self, args: SearchArgs, tile: Range<usize>) -> Result<usize> {
        let (atoms, rows) = (self.op.atoms, self.op.row_count());
        let values = atoms.values.run_from(tile.start * atoms.width);
        let per_atom =
            [&atoms.bias, &atoms.mask].map(|array| Some(array.as_ref()?.run_from(tile.start)));
        let runs = per_atom.iter().flatten().map(|view| view.len);
        let count = runs.fold(tile.len().min(values.len / atoms.width), usize::min);

        let (row_window, rows_at) = self.commands.window(&self.op.rows.views()[0]);
        let (atom_window, atoms_at) = self.commands.window(&values.slice(0..count * atoms.width));
        let [(bias, bias_at), (mask, mask_at)] = per_atom.map(|view| match view {
            Some(view) => self.commands.window(&view.slice(0..count)),
            None => (atom_window.clone(), ABSENT),
        });

        let flops = 2 * rows as u64 * count as u64 * atoms.width as u64;
        if self.flops > 0 && self.flops + flops > MAX_FLOPS_AT_ONCE {
            self.commands.push(Command::Flush);
            self.flops = 0;
        }
        self.flops += flops;

        let kernel = Kernel::Product {
            few_rows: rows <= FEW_ROWS,
            vector: [args.width, rows_at, atoms_at].iter().all(|words| words % 4 == 0),
        };
        let (block_rows, block_atoms) = kernel.block(self.commands.gpu.profile);
        let (atoms, first_atom) = (count as u32, tile.start as u32);
        let args = SearchArgs { atoms, first_atom, rows_at, atoms_at, bias_at, mask_at, ..args };
        let bindings = [self.lists.clone(), vec![row_window, atom_window, bias, mask]].concat();
        let workgroups = rows.div_ceil(block_rows) * count.div_ceil(block_atoms);
        self.commands.launch(kernel, args, bindings, workgroups)?;
        Ok(count)
    }

    fn for_each_row(&mut self, kernel: Kernel, args: SearchArgs) -> Result<()> {
        self.commands.launch(kernel, args, self.lists.clone(), self.op.row_count())
    }

    /// Writes `slots` of each row of `array`.
    fn emit(
        &mut self,
        field: Field,
        array: &Array,
        stride: usize,
        slots: Range<usize>,
    ) -> Result<()> {
        let (mut start, end) = (slots.start, (self.op.row_count() - 1) * stride + slots.end);
        while start < end {
            let run = array.run_from(start);
            let len = run.len.min(end - start).min(self.commands.gpu.limits.reach());
            let (window, at) = self.commands.window(&run.slice(0..len));
            let args = EmitArgs {
                field: field as u32,
                at,
                len: len as u32,
                first_row: (start / stride) as u32,
                first_slot: (start % stride) as u32,
                stride: stride as u32,
                page_start: slots.start as u32,
                page_end: slots.end as u32,
                capacity: self.op.tiling.capacity() as u32,
            };
            let bindings = [self.lists.clone(), vec![window]].concat();
            self.commands.launch_threads(Kernel::Emit, args, bindings, len)?;
            start += len;
        }
        Ok(())
    }
}
