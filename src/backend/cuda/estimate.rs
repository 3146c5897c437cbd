//! The shapes of the kernels that run on tensor cores.

use crate::plan::search::Screen;

/// Each kernel, and the rows in its block.
pub(super) const KERNELS: [(&str, usize); 2] = [("estimate_32", 32), ("estimate_128", 128)];
/// The atoms in a block, and the slices of its operands that it stages in shared memory.
pub(super) const ATOMS: usize = 256;
pub(super) const STAGES: usize = 3;

/// The kernel for a tile, and its blocks.
pub(super) fn kernel(rows: usize, first_atom: usize, atoms: usize) -> (&'static str, usize) {
    let (name, height) = KERNELS[usize::from(rows > 2 * KERNELS[0].1)];
    (name, rows.div_ceil(height) * (first_atom % Screen::GROUP + atoms).div_ceil(ATOMS))
}

/// What any kernel needs beyond the shared memory that it declares.
pub(super) fn shared_bytes(kernel: &str) -> u32 {
    let slice_bytes = |rows| (rows + ATOMS) * Screen::SLICE * size_of::<half::f16>();
    let found = KERNELS.into_iter().find(|&(name, _)| name == kernel);
    found.map_or(0, |(_, rows)| (STAGES * slice_bytes(rows)) as u32)
}
