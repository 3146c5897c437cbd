use bytemuck::{Pod, Zeroable};

use super::driver::Driver;
use crate::{
    Result,
    backend::{
        View,
        device::search::{EmitArgs, FEW_ROWS, Launch, Plan, SearchArgs},
    },
};

pub(super) const KERNELS: [&str; 5] =
    ["product", "product_few", "select_page", "sort_page", "emit"];
/// The rows, and the atoms, of a block of `product`.
const SIDE: usize = 128;
/// The threads of `product_few` for each atom.
const TEAM: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TileArgs {
    lists: [u64; 2],
    /// The rows, the atoms, their bias and their mask.
    arrays: [u64; 4],
    sizes: SearchArgs,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PieceArgs {
    lists: [u64; 2],
    results: u64,
    sizes: EmitArgs,
    padding: u32,
}

pub(super) fn launch(driver: &Driver, Plan { lists, launches }: Plan) -> Result<()> {
    driver.clear(&lists[0])?;
    let lists = lists.each_ref().map(View::address);
    let each_row = |name, sizes: SearchArgs| {
        driver.launch(name, TileArgs { lists, arrays: [0; 4], sizes }, sizes.rows as usize)
    };
    launches.into_iter().try_for_each(|launch| match launch {
        Launch::Flush => Ok(()),
        Launch::Product { args: sizes, rows, atoms, bias, mask } => {
            let arrays = [Some(rows), Some(atoms), bias, mask]
                .map(|view| view.map_or(0, |view| view.address()));
            let (args, rows, atoms) =
                (TileArgs { lists, arrays, sizes }, sizes.rows as usize, sizes.atoms as usize);
            match rows {
                ..=FEW_ROWS => driver.launch_threads("product_few", args, atoms * TEAM),
                _ => driver.launch("product", args, rows.div_ceil(SIDE) * atoms.div_ceil(SIDE)),
            }
        }
        Launch::Select(args) => each_row("select_page", args),
        Launch::Sort(args) => each_row("sort_page", args),
        Launch::Emit { args: sizes, to } => driver.launch_threads(
            "emit",
            PieceArgs { lists, results: to.address(), sizes, padding: 0 },
            to.len,
        ),
    })
}
