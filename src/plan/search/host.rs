//! How the CPU cuts up a search, and how long a shortlist its screen serves.

use super::{
    Workload,
    screen::most_places,
    tiles::{PANEL, Request, Tiling},
};
use crate::{Result, hardware::Limits, results::Selector};

/// Up to this many rows on the CPU wait for memory, and not for arithmetic.
pub(crate) const FEW_HOST_ROWS: usize = 3;
/// For those a plain score costs a read of its own, so their shortlists may be this much longer.
const FEW_ROWS_REACH: usize = 4;

/// The length of shortlist by which to judge whether the CPU's screen [suits](super::screen::suits) a search. With a
/// threshold it is not known, and the screen finds out.
pub(crate) fn host_places(rows: usize, top: usize, has_threshold: bool) -> usize {
    match rows {
        _ if has_threshold => 1,
        ..=FEW_HOST_ROWS => top.div_ceil(FEW_ROWS_REACH),
        _ => top,
    }
}

/// As [`most_places`], on the CPU.
pub(crate) fn most_host_places(rows: usize, atoms: usize) -> usize {
    most_places(atoms) * if rows <= FEW_HOST_ROWS { FEW_ROWS_REACH } else { 1 }
}

/// Whether the CPU should find each row's best atom from a copy of them all in f32, which stays in its cache.
fn suits_assignment(&Workload { rows, atoms, width, top }: &Workload) -> bool {
    top == 1 && rows >= 128 && width <= 4096 && assignment_words(atoms, width) <= 1 << 17
}

/// The size of that copy.
fn assignment_words(atoms: usize, width: usize) -> usize {
    atoms.saturating_add(8).saturating_mul(width + 1)
}

impl Tiling {
    pub fn for_host(
        work: &Workload,
        request: Request,
        limits: &Limits,
        threads: usize,
    ) -> Result<Self> {
        /// Elements of rows that stay in a core's second-level cache while the atoms stream by.
        const CACHED: usize = 100_000;
        /// Fewer rows than this do not repay unpacking a panel; threads share the atoms instead.
        const MIN_ROWS: usize = 48;
        /// Multiplications that repay waking a thread, counting a row's worth for each atom read.
        const MIN_WORK: u64 = 1 << 20;
        /// Bytes of rows and results for each thread that repay the fixed costs of a batch.
        const BATCH_BYTES: u64 = 1 << 19;

        let per_binding = limits.rows_per_binding(work.width)?;
        let effort = (work.rows as u64)
            .saturating_add(4)
            .saturating_mul(work.atoms as u64 * work.width as u64 + 256);
        let threads = (effort / MIN_WORK).clamp(1, threads as u64) as usize;
        let most = (CACHED / work.width).clamp(MIN_ROWS, 256);
        let share = work.rows.div_ceil(work.rows.div_ceil(most * threads).max(1) * threads);
        let rows = request.tile.map_or(share.max(MIN_ROWS), |(rows, _)| rows);

        let tiling = |rows: usize, threads: usize| {
            let rows = rows.min(work.rows).min(per_binding).max(1);
            let blocks = work.rows.div_ceil(rows).min(per_binding / rows).clamp(1, threads);
            let atoms =
                request.tile.map_or(work.atoms.div_ceil(threads / blocks), |(_, atoms)| atoms);
            let atoms = atoms.min(work.atoms).max(1).next_multiple_of(PANEL);
            let splits = work.atoms.div_ceil(atoms).clamp(1, threads / blocks);
            let tasks_bytes = (blocks * splits) as u64 * host_task_bytes(work, rows);
            // Each batch of an assignment makes its copy again, so a thread takes several blocks in turn.
            let spare = request.budget.saturating_sub(tasks_bytes) / 8 / blocks as u64;
            let bytes = if suits_assignment(work) { BATCH_BYTES.min(spare) } else { 0 };
            let turns = (bytes / (rows as u64 * work.row_bytes())).max(1) as usize;
            let batch =
                (turns * blocks * rows).min(per_binding / rows * rows).min(work.rows).max(1);
            let peak_bytes = tasks_bytes + 3 * batch as u64 * work.row_bytes();
            let copy = 4 * assignment_words(work.atoms, work.width).min(1 << 28) as u64;
            let assigns = suits_assignment(&Workload { rows: batch, ..*work })
                && peak_bytes + copy <= request.budget;
            Self {
                batch,
                rows,
                atoms,
                page: work.top.max(1),
                first_atoms: atoms,
                splits,
                screen: None,
                places: 0,
                all_rows: work.rows,
                is_requested: request.tile.is_some(),
                assigns,
                peak_bytes: peak_bytes + if assigns { copy } else { 0 },
            }
        };
        let (mut plan, mut threads) = (tiling(rows, threads), threads);
        while plan.peak_bytes > request.budget {
            if plan.rows > 1 && request.tile.is_none() {
                plan = tiling(plan.rows / 2, threads);
            } else if threads > 1 {
                threads /= 2;
                plan = tiling(plan.rows, threads);
            } else {
                break;
            }
        }
        Ok(plan)
    }
}

/// The most candidates that the CPU's screen holds for a row.
pub(crate) fn max_candidates(top: usize) -> usize {
    top.saturating_mul(4).saturating_add(1024)
}

/// What a CPU task holds: four panels, and the survivors and the selector of the row that it rescores;
/// and for each row two copies, its candidates and its selector.
fn host_task_bytes(work: &Workload, rows: usize) -> u64 {
    let width = work.width as u64 + 1;
    let candidates = max_candidates(work.top.min(most_host_places(1, work.atoms))) as u64;
    let selector = 8 * Selector::capacity(work.top) as u64;
    let shared = 16 * PANEL as u64 * (width + PANEL as u64) + 4 * candidates + selector;
    shared + (rows as u64) * (6 * width + 12 * candidates + selector + 256)
}
