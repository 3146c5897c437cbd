use super::{
    driver::{Driver, THREADS},
    estimate,
    memory::WARP,
};
use crate::{
    Result,
    backend::{
        View,
        device::search::{
            EmitArgs, FEW_ROWS, Launch, ListArgs, Operands, Plan, ProductArgs, Quantise,
            QuantiseArgs, block_rows,
        },
    },
    plan::search::Metric,
    shader::layout,
};

/// The threads that share an atom for a few rows, and the atoms that they sift together.
pub(super) const TEAM: usize = 8;
pub(super) const SIFTED_ATOMS: usize = 4;

layout! {
    pub(super) struct TileArgs: ProductArgs {
        row_values: u64 as "const float*",
        atom_values: u64 as "const float*",
        /// These four may be null.
        bias: u64 as "const float*",
        mask: u64 as "const u32*",
        thresholds: u64 as "const float*",
        subset: u64 as "const u32*",
        /// The screening that lists the only rows to score, or null for all.
        uncertified: u64 as "const u32*",
        states: u64 as "const RowState*",
        counts: u64 as "u32*",
        candidates: u64 as "Entry*",
    }

    /// For the halves, the codes are the whole copies. For the bytes, they are the tile's atoms'.
    pub(super) struct ScreenArgs: TileArgs {
        row_codes: u64 as "const Cell*",
        atom_codes: u64 as "const Cell*",
        screening: u64 as "u32*",
    }

    pub(super) struct CodesArgs: QuantiseArgs {
        from: u64 as "const float*",
        to: u64 as "Cell*",
    }

    /// The tile is all the atoms.
    pub(super) struct RescoreArgs: ScreenArgs {
        top: u32,
        /// The places in each row's list, and its room.
        page: u32,
        room: u64,
        from: u64 as "Entry*",
        to: u64 as "Entry*",
        /// The same states, to be written.
        new_states: u64 as "RowState*",
    }

    pub(super) struct PageArgs: ListArgs {
        from: u64 as "const Entry*",
        to: u64 as "Entry*",
        states: u64 as "RowState*",
        /// As for a product.
        uncertified: u64 as "const u32*",
        /// These three are for `select_page`, and the last may be null.
        candidates: u64 as "const Entry*",
        counts: u64 as "u32*",
        subset: u64 as "const u32*",
    }

    pub(super) struct PieceArgs: EmitArgs {
        states: u64 as "const RowState*",
        sorted: u64 as "const Entry*",
        atoms: u64 as "u32*",
        scores: u64 as "float*",
        /// Null if another launch writes them.
        counts: u64 as "u32*",
    }
}

fn address_or_null(view: &Option<View>) -> u64 {
    view.as_ref().map_or(0, View::address)
}

pub(super) fn launch(driver: &Driver, Plan { lists, launches }: &Plan) -> Result<()> {
    let [states, counts, candidates] =
        [&lists.states, &lists.counts, &lists.candidates].map(View::address);
    let [subset, screening] = [&lists.subset, &lists.screening].map(address_or_null);
    let tile = |Operands { args, rows, atoms, bias, mask, thresholds, .. }: &Operands| TileArgs {
        row_values: rows.address(),
        atom_values: atoms.address(),
        bias: address_or_null(bias),
        mask: address_or_null(mask),
        thresholds: address_or_null(thresholds),
        subset: 0,
        uncertified: 0,
        states,
        counts,
        candidates,
        base: *args,
    };
    let screen = |operands: &Operands| {
        let base = tile(operands);
        ScreenArgs { row_codes: base.row_values, atom_codes: base.atom_values, screening, base }
    };

    let mut uncertified = 0;
    launches.iter().try_for_each(|launch| match launch {
        Launch::Flush => Ok(()),
        Launch::Clear(view) => driver.clear(view),
        Launch::Product(operands, subset) => {
            let (name, blocks) = product(operands);
            let args = TileArgs { subset: address_or_null(subset), uncertified, ..tile(operands) };
            driver.launch(name, args, blocks)
        }
        Launch::Sift(operands) => {
            let ProductArgs { rows, atoms, .. } = operands.args;
            let teams = (atoms as usize).div_ceil(SIFTED_ATOMS);
            let name = if rows == 1 { "sift_one" } else { "sift" };
            driver.launch_threads(name, screen(operands), teams * TEAM)
        }
        Launch::Quantise(op) => quantise(driver, op),
        Launch::Estimate(operands) => {
            let ProductArgs { rows, atoms, first_atom, .. } = operands.args;
            let (name, blocks) =
                estimate::kernel(rows as usize, first_atom as usize, atoms as usize);
            driver.launch(name, screen(operands), blocks)
        }
        Launch::Rescore(op) => {
            let [[row_codes, atom_codes], [from, to]] =
                [&op.codes, &op.kept].map(|views| views.each_ref().map(View::address));
            let base = ScreenArgs { row_codes, atom_codes, ..screen(&op.operands) };
            let (top, page, room) = (op.top as u32, op.args.page, op.args.room.into());
            let args = RescoreArgs { top, page, room, from, to, new_states: states, base };
            uncertified = screening;
            driver.launch("rescore", args, op.args.rows as usize)
        }
        Launch::Retry(_) => unreachable!("CUDA offers no packed screen"),
        &Launch::List { stage, args: base, ref from, ref to } => {
            let (from, to) = (from.address(), to.address());
            let args = PageArgs { from, to, states, uncertified, candidates, counts, subset, base };
            driver.launch(stage.name(), args, stage.workgroups(&base, THREADS))
        }
        &Launch::Emit { args: base, ref from, ref to } => {
            let (sorted, [atoms, scores, counts]) =
                (from.address(), to.each_ref().map(address_or_null));
            let args = PieceArgs { states, sorted, atoms, scores, counts, base };
            driver.launch_threads("emit", args, base.len.max(base.rows) as usize)
        }
    })
}

pub(super) fn quantise(driver: &Driver, Quantise { args, from, to, .. }: &Quantise) -> Result<()> {
    let args = CodesArgs { from: from.address(), to: to.address(), base: *args };
    driver.launch_threads("quantise", args, args.base.count as usize * WARP)
}

/// The kernel for a tile, and its blocks.
fn product(Operands { args, format, .. }: &Operands) -> (&'static str, usize) {
    /// These fill a large card, and take little time to find that a subset is short.
    const BLOCKS_FOR_A_SUBSET: usize = 1024;
    let (rows, atoms) = (args.rows as usize, args.scored());
    let is_plain = !format.packing.is_packed() && format.metric != Metric::Distance;
    if rows <= FEW_ROWS {
        let most = if args.is_counted == 0 { usize::MAX } else { BLOCKS_FOR_A_SUBSET };
        let name = if is_plain { "product_few" } else { "product_few_any" };
        return (name, atoms.div_ceil(THREADS / TEAM).min(most));
    }
    let (name, height, block_atoms) = match (block_rows(rows, 128), is_plain) {
        (16, true) => ("product_16", 16, 256),
        (32, true) => ("product_32", 32, 256),
        (64, true) => ("product_64", 64, 128),
        (_, true) => ("product_128", 128, 128),
        (16 | 32, false) => ("product_16_any", 16, 256),
        (_, false) => ("product_64_any", 64, 128),
    };
    (name, rows.div_ceil(height) * atoms.div_ceil(block_atoms))
}
