//! One batch of a search: for each page of the shortlists, walk the atoms, sort, and emit.
//!
//! No launch reads a list that it writes. Products fill the candidates, and each other stage reads
//! one of two kept lists and writes the other.

use std::ops::Range;

use encase::ShaderType;

use crate::{
    Result,
    backend::{Backend, Scratch, Search, View},
    memory::split,
    search::{
        Rank,
        tiles::{MAX_FLOPS_AT_ONCE, ROW_STATE},
    },
    shader::layout,
};

/// Up to this many rows, reading the atoms is all that matters.
pub(crate) const FEW_ROWS: usize = 8;
/// The entries that one workgroup sorts in its own memory.
pub(crate) const RUN: usize = 1024;
/// An offset that says there is no such array.
pub(crate) const ABSENT: u32 = u32::MAX;

/// The height of the product's blocks for more than a few rows: 16, 32, 64 or at most `tallest`.
/// Padding then less than doubles the rows.
pub(crate) fn block_rows(rows: usize, tallest: usize) -> usize {
    rows.next_power_of_two().min(tallest)
}

layout! {
    #[derive(Default, ShaderType)]
    pub(crate) struct ProductArgs {
        /// The tile's size, and the number of its first atom.
        rows: u32,
        atoms: u32,
        width: u32,
        first_atom: u32,
        /// A back end with bindings says here where each array starts in its own. The last two may
        /// be [`ABSENT`].
        rows_at: u32,
        atoms_at: u32,
        bias_at: u32,
        mask_at: u32,
        /// Where the subset's list of atoms starts, or [`ABSENT`] if all are scored.
        list_at: u32,
        by_magnitude: u32,
        /// The room for each row's candidates.
        capacity: u32,
        /// Whether this is a walk's first tile.
        first_tile: u32,
        /// Whether an earlier walk has already taken the best.
        later_page: u32,
    }

    #[derive(Default, ShaderType)]
    pub(crate) struct ListArgs {
        rows: u32,
        by_magnitude: u32,
        /// The entries that this walk of the atoms keeps.
        page: u32,
        /// The room for each row among the candidates, and in a kept list.
        capacity: u32,
        room: u32,
        /// The rest are for `select_page`. It chooses from so many kept entries and candidates.
        kept: u32,
        offered: u32,
        counted_by: u32 as "CountedBy",
        /// The workgroups that share each row.
        parts: u32,
        /// Whether no tile is left.
        ends_page: u32,
    }

    #[derive(Default, ShaderType)]
    pub(crate) struct EmitArgs {
        /// The piece's length, and the row and slot that it begins with.
        len: u32,
        first_row: u32,
        first_slot: u32,
        /// Slots for each row, and those that this page fills or clears.
        stride: u32,
        page_start: u32,
        page_end: u32,
        rows: u32,
        room: u32,
        /// A back end with bindings says here where each array starts in its own, or that it is
        /// [`ABSENT`] because another dispatch writes it.
        atoms_at: u32,
        scores_at: u32,
        counts_at: u32,
    }
}

/// Who knows how many of a tile's atoms became a row's candidates.
#[derive(Clone, Copy)]
pub(crate) enum CountedBy {
    /// All did, as in a first tile.
    Host,
    Product,
    /// All those of the subset did.
    Subset,
}

/// The stages that go from one kept list to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ListStage {
    Select,
    Sort,
    Merge,
}

impl ListStage {
    pub const ALL: [Self; 3] = [Self::Select, Self::Sort, Self::Merge];

    pub fn name(self) -> &'static str {
        match self {
            Self::Select => "select_page",
            Self::Sort => "sort_runs",
            Self::Merge => "merge_runs",
        }
    }

    pub fn workgroups(self, args: &ListArgs, threads: usize) -> usize {
        let [rows, page, parts] = [args.rows, args.page, args.parts].map(|n| n as usize);
        match self {
            Self::Select => rows * parts,
            Self::Sort => rows * page.div_ceil(RUN),
            Self::Merge => (rows * page).div_ceil(threads),
        }
    }
}

pub(crate) enum Launch {
    /// A good place to end a submit, so that none outlasts a driver's patience.
    Flush,
    Product {
        args: ProductArgs,
        rows: View,
        atoms: View,
        bias: Option<View>,
        mask: Option<View>,
    },
    List {
        stage: ListStage,
        args: ListArgs,
        from: View,
        to: View,
    },
    /// `to` is a piece of the atoms, the same of the scores, and the counts.
    Emit {
        args: EmitArgs,
        from: View,
        to: [Option<View>; 3],
    },
}

/// The memory that all of a batch's launches share. None of it needs clearing first.
pub(crate) struct Lists {
    pub states: View,
    pub counts: View,
    pub candidates: View,
    pub subset: Option<View>,
}

pub(crate) struct Plan {
    pub lists: Lists,
    pub launches: Vec<Launch>,
}

pub(crate) fn plan(backend: &dyn Backend, scratch: &mut Scratch, op: &Search<'_>) -> Result<Plan> {
    let (rows, tiling) = (op.rows.rows(), op.tiling);
    let mut each_row = |name, words: usize| scratch.get(backend, name, rows * words);
    let lists = Lists {
        states: each_row("row states", ROW_STATE)?,
        counts: each_row("candidate counts", 1)?,
        candidates: each_row("candidates", 2 * tiling.atoms)?,
        subset: op.atoms.subset.clone(),
    };
    let kept = [each_row("kept", 2 * tiling.kept())?, each_row("winners", 2 * tiling.kept())?];
    let reach = backend.limits().reach().min(1 << 30);
    let mut batch = Batch { op, reach, kept, launches: Vec::new(), flops: 0 };
    split(0..op.top().max(1), tiling.page).for_each(|page| batch.fill(page));
    Ok(Plan { lists, launches: batch.launches })
}

struct Batch<'a> {
    op: &'a Search<'a>,
    /// The most words that one launch emits.
    reach: usize,
    /// The list that holds the best so far, and the one that the next stage will write.
    kept: [View; 2],
    launches: Vec<Launch>,
    /// Since the last flush.
    flops: u64,
}

impl Batch<'_> {
    /// Fills these places of each shortlist.
    fn fill(&mut self, page: Range<usize>) {
        let (tiling, atoms) = (self.op.tiling, self.op.atoms.count());
        let args = ListArgs {
            rows: self.op.rows.rows() as u32,
            by_magnitude: (self.op.rank == Rank::Magnitude).into(),
            page: page.len() as u32,
            capacity: tiling.atoms as u32,
            room: tiling.kept() as u32,
            ..ListArgs::default()
        };
        for tile in tiling.walk(atoms) {
            let mut rest = tile.clone();
            while !rest.is_empty() {
                rest.start += self.product(rest.clone(), tile.start == 0, page.start > 0);
            }
            self.select(args, tile);
        }
        if atoms == 0 {
            self.select(args, 0..0);
        }
        self.list(ListStage::Sort, args);
        if page.len() > RUN {
            self.list(ListStage::Merge, args);
        }
        self.emit(page);
    }

    /// Scores as many of these atoms as one launch can, and says how many.
    fn product(&mut self, range: Range<usize>, first_tile: bool, later_page: bool) -> usize {
        let (atoms, rows) = (self.op.atoms, self.op.rows.rows());
        let mask = atoms.mask.as_ref().filter(|_| atoms.subset.is_none());
        let per_atom = [atoms.bias.as_ref(), mask].map(|array| Some(array?.run_from(range.start)));
        let runs = per_atom.iter().flatten().map(|view| view.len);
        let count = runs.fold(range.len().min(atoms.values.run_from(range.start)), usize::min);
        // A tile that the caller chose may be more than a driver will wait for.
        let flops_each = 2 * rows as u64 * atoms.width() as u64;
        let count = (count as u64).min((MAX_FLOPS_AT_ONCE / flops_each.max(1)).max(1)) as usize;

        let flops = flops_each * count as u64;
        if self.flops > 0 && self.flops + flops > MAX_FLOPS_AT_ONCE {
            self.launches.push(Launch::Flush);
            self.flops = 0;
        }
        self.flops += flops;

        let args = ProductArgs {
            rows: rows as u32,
            atoms: count as u32,
            width: atoms.width() as u32,
            first_atom: range.start as u32,
            list_at: atoms.subset.as_ref().map_or(ABSENT, |_| atoms.count() as u32 + 1),
            by_magnitude: (self.op.rank == Rank::Magnitude).into(),
            capacity: self.op.tiling.atoms as u32,
            first_tile: first_tile.into(),
            later_page: later_page.into(),
            ..ProductArgs::default()
        };
        let [bias, mask] = per_atom.map(|view| Some(view?.slice(0..count)));
        let (rows, atoms) =
            (self.op.rows.view(0..rows), atoms.values.view(range.start..range.start + count));
        self.launches.push(Launch::Product { args, rows, atoms, bias, mask });
        count
    }

    /// Keeps the best of a tile's candidates and of all before it.
    fn select(&mut self, args: ListArgs, tile: Range<usize>) {
        let (kept, counted_by) = match (tile.start, &self.op.atoms.subset) {
            (0, None) => (0, CountedBy::Host),
            (0, Some(_)) => (0, CountedBy::Subset),
            _ => (args.page, CountedBy::Product),
        };
        let args = ListArgs { ends_page: (tile.end == self.op.atoms.count()).into(), ..args };
        let (offered, parts) = (tile.len() as u32, self.op.tiling.parts(tile.len()) as u32);
        let counted_by = counted_by as u32;
        self.list(ListStage::Select, ListArgs { kept, offered, counted_by, parts, ..args });
        if parts > 1 {
            let (kept, counted_by) = (parts * args.page, CountedBy::Host as u32);
            self.list(ListStage::Select, ListArgs { kept, counted_by, parts: 1, ..args });
        }
    }

    fn list(&mut self, stage: ListStage, args: ListArgs) {
        let [from, to] = self.kept.clone();
        self.launches.push(Launch::List { stage, args, from, to });
        self.kept.reverse();
    }

    /// Writes a page of each row into the results, and the rows' counts so far.
    fn emit(&mut self, page: Range<usize>) {
        let (results, rows) = (&self.op.results, self.op.rows.rows());
        let stride = results.stride;
        // The last page also clears the slots that a dictionary smaller than s cannot fill.
        let slots = page.start..if page.end >= self.op.top() { stride } else { page.end };
        let args = EmitArgs {
            stride: stride as u32,
            page_start: slots.start as u32,
            page_end: slots.end as u32,
            rows: rows as u32,
            room: self.op.tiling.kept() as u32,
            ..EmitArgs::default()
        };
        let mut emit = |args, to| {
            self.launches.push(Launch::Emit { args, from: self.kept[0].clone(), to });
        };

        let (mut start, end) = (slots.start, (rows - 1) * stride + slots.end);
        let [atoms, scores] = [&results.atoms, &results.scores].map(|all| all.slice(start..end));
        let mut counts = Some(results.counts.run_from(0));
        for [atoms, scores] in atoms.zip(&scores, self.reach) {
            let [len, first_row, first_slot] =
                [atoms.len, start / stride, start % stride].map(|n| n as u32);
            start += atoms.len;
            emit(
                EmitArgs { len, first_row, first_slot, ..args },
                [Some(atoms), Some(scores), counts.take()],
            );
        }
        if counts.is_some() {
            emit(args, [None, None, counts]);
        }
    }
}
