//! The launches of a search, and their arguments.

use encase::ShaderType;

use crate::{
    backend::View,
    plan::search::{Format, Screen, screen, tiles::SCREENING_HEAD},
    shader::layout,
};

/// Up to this many rows, reading the atoms is all that matters.
pub(crate) const FEW_ROWS: usize = 8;
/// The entries that one workgroup sorts in its own memory.
pub(crate) const RUN: usize = Screen::MOST_PLACES;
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
        /// The atoms' [`Format`].
        packing: u32 as "Packing",
        metric: u32 as "Metric",
        record_words: u32,
        /// A back end with bindings says here where each array starts in its own. The last three may
        /// be [`ABSENT`].
        rows_at: u32,
        atoms_at: u32,
        bias_at: u32,
        mask_at: u32,
        thresholds_at: u32,
        /// The key that every score must exceed.
        bar: u32,
        /// Where the subset's list of atoms starts, or [`ABSENT`] if all are scored.
        list_at: u32,
        /// How many of the atoms that are scored come before the tile, and before the next.
        before: u32,
        after: u32,
        /// If only the subset knows those two, this is set, and it says them at these places.
        is_counted: u32,
        before_at: u32,
        after_at: u32,
        by_magnitude: u32,
        /// The room for each row's candidates.
        capacity: u32,
        /// Whether this is a walk's first tile.
        first_tile: u32,
        /// Whether an earlier walk has already taken the best.
        later_page: u32,
    }

    #[derive(Default, ShaderType)]
    pub(crate) struct QuantiseArgs {
        count: u32,
        width: u32,
        packing: u32 as "Packing",
        metric: u32 as "Metric",
        record_words: u32,
        form: u32 as "Form",
        /// See [`rounding`](crate::plan::search::screen::rounding).
        rounding: f32,
        /// A back end with bindings says here where each array starts in its own.
        from_at: u32,
        to_at: u32,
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
        /// The lists hold distances negated, so that more is always better.
        is_distance: u32,
        /// A back end with bindings says here where each array starts in its own, or that it is
        /// [`ABSENT`] because another dispatch writes it.
        atoms_at: u32,
        scores_at: u32,
        counts_at: u32,
    }
}

impl ProductArgs {
    /// The most atoms that the launch scores.
    pub fn scored(&self) -> usize {
        (self.after - self.before) as usize
    }
}

/// The integer by which the kernels order a merit that is not NaN.
pub(crate) fn key_of(merit: f32) -> u32 {
    let (middle, magnitude) = (1 << 31, merit.abs().to_bits());
    if merit < 0.0 { middle - magnitude } else { middle + magnitude }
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

/// The words in which a screen tells the later launches, and the host, what it found.
#[derive(Clone, Copy)]
pub(crate) enum Screening {
    /// The atoms that it let through: for the bytes, once for all rows.
    Rescored,
    /// Those of the rows that it then could not certify, which `Rescored` leaves out.
    Wasted,
    /// Not 0 if a score broke its bound, so that no row is certified.
    Violated,
    /// The list's length. The bytes use this word and the next in turns.
    Listed,
    /// The bytes list the atoms that they let through, and the other screens the uncertified rows.
    List = SCREENING_HEAD as isize,
}

/// The layouts of a quantised copy.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Bytes,
    RowHalves,
    AtomHalves,
}

/// Writes the records of some vectors that lie together.
#[derive(Clone)]
pub(crate) struct Quantise {
    pub args: QuantiseArgs,
    pub format: Format,
    pub from: View,
    pub to: View,
}

impl Quantise {
    pub fn new(form: Form, format: Format, from: View, to: View) -> Self {
        let args = QuantiseArgs {
            count: (from.len / format.words()) as u32,
            width: format.width as u32,
            packing: format.packing as u32,
            metric: format.metric as u32,
            record_words: format.words() as u32,
            form: form as u32,
            rounding: screen::rounding(format),
            ..QuantiseArgs::default()
        };
        Self { args, format, from, to }
    }
}

/// What a launch over a tile reads. For a screen, the matrices may be codes.
#[derive(Clone)]
pub(crate) struct Operands {
    pub args: ProductArgs,
    pub format: Format,
    pub rows: View,
    pub atoms: View,
    pub bias: Option<View>,
    /// From the word with the first atom's bit. There is never one beside thresholds.
    pub mask: Option<View>,
    pub thresholds: Option<View>,
}

/// Turns lists of upper bounds into true scores. For the halves they are sorted shortlists, in both
/// kept lists. Otherwise they go from the first to the second.
pub(crate) struct Rescore {
    pub args: ListArgs,
    pub top: usize,
    /// Of atoms that lie together, and whether none follow.
    pub operands: Operands,
    pub is_last: bool,
    /// Of the rows, and of the atoms.
    #[cfg_attr(not(feature = "cudarc"), expect(dead_code, reason = "only CUDA checks its bounds"))]
    pub codes: [View; 2],
    pub kept: [View; 2],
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
    Clear(View),
    /// Scores all of a tile's atoms, or those of a subset.
    Product(Operands, Option<View>),
    /// Lists in the screening the atoms that the bytes let through.
    Sift(Operands),
    Quantise(Quantise),
    /// Offers upper bounds as a product offers scores.
    Estimate(Operands),
    /// After that of the halves, all but `Emit` are only for the rows that it could not certify.
    Rescore(Box<Rescore>),
    /// A product for only the rows that the packed screen could not certify.
    Retry(Operands),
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
    /// See [`Screening`].
    pub screening: Option<View>,
}

pub(crate) struct Plan {
    pub lists: Lists,
    pub launches: Vec<Launch>,
}
