use bytemuck::{Pod, Zeroable};

use super::driver::{Driver, THREADS};
use crate::{
    Result,
    backend::{
        View,
        device::search::{EmitArgs, FEW_ROWS, Launch, ListArgs, Plan, ProductArgs, block_rows},
    },
};

pub(super) const KERNELS: [&str; 6] =
    ["product_few", "product_16", "product_32", "product_64", "product_128", "emit"];
/// The threads of `product_few` for each atom.
const TEAM: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TileArgs {
    row_values: u64,
    atom_values: u64,
    bias: u64,
    mask: u64,
    subset: u64,
    states: u64,
    counts: u64,
    candidates: u64,
    sizes: ProductArgs,
    padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PageArgs {
    from: u64,
    to: u64,
    states: u64,
    candidates: u64,
    counts: u64,
    subset: u64,
    sizes: ListArgs,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PieceArgs {
    states: u64,
    sorted: u64,
    atoms: u64,
    scores: u64,
    counts: u64,
    sizes: EmitArgs,
    padding: u32,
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
        Launch::Product { args: sizes, rows, atoms, bias, mask } => {
            let args = TileArgs {
                row_values: rows.address(),
                atom_values: atoms.address(),
                bias: address_or_null(bias),
                mask: address_or_null(mask),
                subset,
                states,
                counts,
                candidates,
                sizes,
                padding: 0,
            };
            let (name, blocks) = product(sizes.rows as usize, sizes.atoms as usize);
            driver.launch(name, args, blocks)
        }
        Launch::List { stage, args: sizes, from, to } => {
            let (from, to) = (from.address(), to.address());
            let args = PageArgs { from, to, states, candidates, counts, subset, sizes };
            driver.launch(stage.name(), args, stage.workgroups(&sizes, THREADS))
        }
        Launch::Emit { args: sizes, from, to } => {
            let (sorted, [atoms, scores, counts]) = (from.address(), to.map(address_or_null));
            let args = PieceArgs { states, sorted, atoms, scores, counts, sizes, padding: 0 };
            driver.launch_threads("emit", args, sizes.len.max(sizes.rows) as usize)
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
