//! One batch of a search: for each page of the shortlists, walk the atoms, sort, and emit.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{
    Result,
    backend::{Array, Backend, Scratch, Search, View},
    data::{Rank, split},
    plan::tiles::{MAX_FLOPS_AT_ONCE, ROW_STATE},
};

/// Up to this many rows, reading the atoms is all that matters.
pub(crate) const FEW_ROWS: usize = 8;

/// The fields that end in `at` are for a back end with bindings to fill in.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SearchArgs {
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
pub(crate) struct EmitArgs {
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

/// Which result array is emitted.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    Atoms,
    Scores,
    Counts,
}

pub(crate) enum Launch {
    /// A good place to end a submit, so that none outlasts a driver's patience.
    Flush,
    Product {
        args: SearchArgs,
        rows: View,
        atoms: View,
        bias: Option<View>,
        mask: Option<View>,
    },
    Select(SearchArgs),
    Sort(SearchArgs),
    Emit {
        args: EmitArgs,
        to: View,
    },
}

pub(crate) struct Plan {
    /// The rows' states, which must first be cleared, and their lists. Every launch takes both.
    pub lists: [View; 2],
    pub launches: Vec<Launch>,
}

pub(crate) fn plan(backend: &dyn Backend, scratch: &mut Scratch, op: &Search<'_>) -> Result<Plan> {
    let (rows, capacity) = (op.row_count(), op.tiling.capacity());
    let lists = [
        scratch.get(backend, "row states", rows * ROW_STATE)?,
        scratch.get(backend, "candidates", 2 * rows * capacity)?,
    ];
    let reach = backend.limits().reach().min(1 << 30);
    let mut batch = Batch { op, reach, launches: Vec::new(), flops: 0 };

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
                tile.start += batch.product(args, tile.clone());
            }
            batch.launches.push(Launch::Select(args));
        }
        batch.launches.push(Launch::Sort(args));

        let results = &op.results;
        // The last page also clears the slots that a dictionary smaller than s cannot fill.
        let last = page.end >= op.top();
        let slots = page.start..if last { results.stride } else { page.end };
        batch.emit(Field::Atoms, &results.atoms, results.stride, slots.clone());
        batch.emit(Field::Scores, &results.scores, results.stride, slots);
        if last {
            batch.emit(Field::Counts, &results.counts, 1, 0..1);
        }
    }
    Ok(Plan { lists, launches: batch.launches })
}

struct Batch<'a> {
    op: &'a Search<'a>,
    /// The most words that one launch emits.
    reach: usize,
    launches: Vec<Launch>,
    /// Since the last flush.
    flops: u64,
}

impl Batch<'_> {
    /// Scores as many of `tile`'s atoms as one launch can, and says how many.
    fn product(&mut self, args: SearchArgs, tile: Range<usize>) -> usize {
        let atoms = self.op.atoms;
        let values = atoms.values.run_from(tile.start * atoms.width);
        let per_atom =
            [&atoms.bias, &atoms.mask].map(|array| Some(array.as_ref()?.run_from(tile.start)));
        let runs = per_atom.iter().flatten().map(|view| view.len);
        let count = runs.fold(tile.len().min(values.len / atoms.width), usize::min);
        // A tile that the caller chose may be more than a driver will wait for.
        let flops_each = 2 * u64::from(args.rows) * atoms.width as u64;
        let count = (count as u64).min((MAX_FLOPS_AT_ONCE / flops_each.max(1)).max(1)) as usize;

        let flops = flops_each * count as u64;
        if self.flops > 0 && self.flops + flops > MAX_FLOPS_AT_ONCE {
            self.launches.push(Launch::Flush);
            self.flops = 0;
        }
        self.flops += flops;

        let [bias, mask] = per_atom.map(|view| Some(view?.slice(0..count)));
        self.launches.push(Launch::Product {
            args: SearchArgs { atoms: count as u32, first_atom: tile.start as u32, ..args },
            rows: self.op.rows.run_from(0),
            atoms: values.slice(0..count * atoms.width),
            bias,
            mask,
        });
        count
    }

    /// Writes `slots` of each row of `array`.
    fn emit(&mut self, field: Field, array: &Array, stride: usize, slots: Range<usize>) {
        let (mut start, end) = (slots.start, (self.op.row_count() - 1) * stride + slots.end);
        while start < end {
            let run = array.run_from(start);
            let len = run.len.min(end - start).min(self.reach);
            let args = EmitArgs {
                field: field as u32,
                at: 0,
                len: len as u32,
                first_row: (start / stride) as u32,
                first_slot: (start % stride) as u32,
                stride: stride as u32,
                page_start: slots.start as u32,
                page_end: slots.end as u32,
                capacity: self.op.tiling.capacity() as u32,
            };
            self.launches.push(Launch::Emit { args, to: run.slice(0..len) });
            start += len;
        }
    }
}
