use super::driver::{Driver, THREADS};
use crate::{
    Result,
    backend::{
        View,
        device::search::{EmitArgs, FEW_ROWS, Launch, ListArgs, Plan, ProductArgs, block_rows},
    },
    shader::layout,
};

/// The threads of `product_few` for each atom.
const TEAM: usize = 8;

layout! {
    pub(super) struct TileArgs: ProductArgs {
        row_values: u64 as "const float*",
        atom_values: u64 as "const float*",
        /// These three may be null.
        bias: u64 as "const float*",
        mask: u64 as "const u32*",
        subset: u64 as "const u32*",
        states: u64 as "const RowState*",
        counts: u64 as "u32*",
        candidates: u64 as "Entry*",
    }

    pub(super) struct PageArgs: ListArgs {
        from: u64 as "const Entry*",
        to: u64 as "Entry*",
        states: u64 as "RowState*",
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

fn address_or_null(view: Option<View>) -> u64 {
    view.map_or(0, |view| view.address())
}

pub(super) fn launch(driver: &Driver, Plan { lists, launches }: Plan) -> Result<()> {
    let [states, counts, candidates] =
        [&lists.states, &lists.counts, &lists.candidates].map(View::address);
    let subset = address_or_null(lists.subset.clone());
    launches.into_iter().try_for_each(|launch| match launch {
        Launch::Flush => Ok(()),
        Launch::Product { args: base, rows, atoms, bias, mask } => {
            let args = TileArgs {
                row_values: rows.address(),
                atom_values: atoms.address(),
                bias: address_or_null(bias),
                mask: address_or_null(mask),
                subset,
                states,
                counts,
                candidates,
                base,
            };
            let (name, blocks) = product(base.rows as usize, base.atoms as usize);
            driver.launch(name, args, blocks)
        }
        Launch::List { stage, args: base, from, to } => {
            let (from, to) = (from.address(), to.address());
            let args = PageArgs { from, to, states, candidates, counts, subset, base };
            driver.launch(stage.name(), args, stage.workgroups(&base, THREADS))
        }
        Launch::Emit { args: base, from, to } => {
            let (sorted, [atoms, scores, counts]) = (from.address(), to.map(address_or_null));
            let args = PieceArgs { states, sorted, atoms, scores, counts, base };
            driver.launch_threads("emit", args, base.len.max(base.rows) as usize)
        }
    })
}

/// The kernel for a tile, and its blocks.
fn product(rows: usize, atoms: usize) -> (&'static str, usize) {
    if rows <= FEW_ROWS {
        return ("product_few", atoms.div_ceil(THREADS / TEAM));
    }
    let height = block_rows(rows, 128);
    let (name, block_atoms) = match height {
        16 => ("product_16", 256),
        32 => ("product_32", 256),
        64 => ("product_64", 128),
        _ => ("product_128", 128),
    };
    (name, rows.div_ceil(height) * atoms.div_ceil(block_atoms))
}
