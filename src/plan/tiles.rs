//! Cuts a search into tiles of rows by atoms, within a memory budget.

use std::ops::Range;

use super::Limits;
use crate::{Error, Result, data::Selector};

/// The widest rows that a device scores: four columns a pass stay under any driver's loop cap.
pub(crate) const MAX_DEVICE_WIDTH: usize = 32_768;
/// The longest shortlist that one workgroup sorts. Longer ones take a walk of the atoms a page.
pub(crate) const MAX_PAGE: usize = 16_384;
/// The most atoms between two selections, again for the loop cap.
const MAX_CHUNK: usize = 131_072;
/// Words of state for each row of a device's tile.
pub(crate) const ROW_STATE: usize = 6;
/// Atoms that the CPU's kernels score side by side.
pub(crate) const PANEL: usize = 16;
/// The work that a slow GPU does well within its driver's watchdog.
pub(crate) const MAX_FLOPS_AT_ONCE: u64 = 1 << 35;

/// The sizes of a search: B, K, P and s, the last no more than K.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Workload {
    pub rows: usize,
    pub atoms: usize,
    pub width: usize,
    pub top: usize,
}

impl Workload {
    pub fn scores(&self) -> u64 {
        (self.rows as u64).saturating_mul(self.atoms as u64)
    }

    pub fn flops(&self) -> u64 {
        self.scores().saturating_mul(2 * self.width as u64)
    }

    /// Bytes of one row and its results.
    fn row_bytes(&self) -> u64 {
        4 * (self.width as u64 + 2 * self.top as u64 + 1)
    }
}

/// What the caller asks of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wishes {
    /// Rows and atoms. A plan lowers them to the workload and the limits, but not to the budget.
    pub tile: Option<(usize, usize)>,
    pub budget: u64,
}

impl Wishes {
    pub const DEFAULT: Self = Self { tile: None, budget: 256 << 20 };
}

/// How a search is cut up. Its peak is over the budget if nothing allowed fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tiling {
    /// Rows that the back end is handed at a time.
    pub batch: usize,
    /// Rows in a tile.
    pub rows: usize,
    /// The most atoms in a tile.
    pub atoms: usize,
    /// Places in a shortlist that one walk of the atoms fills.
    pub page: usize,
    /// Atoms in a walk's first tile. Each later one is as long as three times all before it, up to
    /// the most, so that a rising threshold turns most scores away.
    pub first_atoms: usize,
    /// Threads that share one tile of rows, each walking some of its tiles of atoms.
    pub splits: usize,
    pub peak_bytes: u64,
}

impl Tiling {
    /// `scores` is the most that one dispatch should compute.
    pub fn for_device(
        work: &Workload,
        wishes: Wishes,
        limits: &Limits,
        scores: usize,
    ) -> Result<Self> {
        if work.width > MAX_DEVICE_WIDTH {
            let problem =
                format!("a GPU scores widths up to {MAX_DEVICE_WIDTH}, not {}", work.width);
            return Err(Error::Limit(problem));
        }
        let (per_binding, entries) = (limits.rows_per_binding(work.width)?, limits.binding / 2);
        let page = work.top.clamp(1, MAX_PAGE.min(entries / 4));
        let scores = scores.min((MAX_FLOPS_AT_ONCE / 2 / work.width as u64).min(1 << 30) as usize);
        let (rows, atoms) = wishes.tile.unwrap_or((1024, scores / work.rows.clamp(1, 1024)));
        let rows =
            rows.min(work.rows).min(per_binding).min(limits.binding / ROW_STATE).clamp(1, 1 << 24);
        let atoms = atoms.min(work.atoms).min(per_binding).clamp(1, MAX_CHUNK);

        let tiling = |rows: usize, atoms: usize| {
            let mut tiling = Self {
                batch: rows,
                rows,
                atoms,
                page,
                first_atoms: (4 * page).max(512).min(atoms),
                splits: 1,
                peak_bytes: 0,
            };
            let lists = 8 * tiling.capacity() as u64 + 4 * ROW_STATE as u64;
            // A batch's rows and results are on the device, and two batches' are in transit.
            tiling.peak_bytes = rows as u64 * (lists + 3 * work.row_bytes());
            tiling
        };
        let mut plan = tiling(rows, atoms);
        loop {
            // No kernel takes more than a workgroup for each row and 64 atoms.
            let fits = plan.rows.saturating_mul(plan.capacity()) <= entries
                && limits.grid(plan.rows * plan.atoms.div_ceil(64)).is_ok()
                && (plan.peak_bytes <= wishes.budget || wishes.tile.is_some());
            plan = match (plan.rows, plan.atoms) {
                _ if fits => return Ok(plan),
                (1, 1) => return Ok(plan),
                (rows, atoms) if rows == 1 || atoms > (4 * rows).max(page) => {
                    tiling(rows, atoms / 2)
                }
                (rows, atoms) => tiling(rows / 2, atoms),
            };
        }
    }

    pub fn for_host(
        work: &Workload,
        wishes: Wishes,
        limits: &Limits,
        threads: usize,
    ) -> Result<Self> {
        /// Elements of rows that stay in a core's second-level cache while the atoms stream by.
        const CACHED: usize = 100_000;
        /// Fewer rows than this do not repay unpacking a panel; threads share the atoms instead.
        const MIN_ROWS: usize = 48;
        /// Multiplications that repay waking a thread, counting a row's worth for each atom read.
        const MIN_WORK: u64 = 1 << 20;

        let per_binding = limits.rows_per_binding(work.width)?;
        let effort = (work.rows as u64)
            .saturating_add(4)
            .saturating_mul(work.atoms as u64 * work.width as u64);
        let threads = (effort / MIN_WORK).clamp(1, threads as u64) as usize;
        let most = (CACHED / work.width).clamp(MIN_ROWS, 256);
        let share = work.rows.div_ceil(work.rows.div_ceil(most * threads).max(1) * threads);
        let rows = wishes.tile.map_or(share.max(MIN_ROWS), |(rows, _)| rows);

        let tiling = |rows: usize, threads: usize| {
            let rows = rows.min(work.rows).min(per_binding).max(1);
            let blocks = work.rows.div_ceil(rows).min(per_binding / rows).clamp(1, threads);
            let atoms =
                wishes.tile.map_or(work.atoms.div_ceil(threads / blocks), |(_, atoms)| atoms);
            let atoms = atoms.min(work.atoms).max(1).next_multiple_of(PANEL);
            let splits = work.atoms.div_ceil(atoms).clamp(1, threads / blocks);
            let (batch, page) = ((blocks * rows).min(work.rows).max(1), work.top.max(1));
            let peak_bytes = (blocks * splits) as u64 * host_task_bytes(work, rows)
                + 3 * batch as u64 * work.row_bytes();
            Self { batch, rows, atoms, page, first_atoms: atoms, splits, peak_bytes }
        };
        let (mut plan, mut threads) = (tiling(rows, threads), threads);
        while plan.peak_bytes > wishes.budget {
            if plan.rows > 1 && wishes.tile.is_none() {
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

    /// Entries in a row's list on a device: the shortlist, a whole tile's winners, and room to
    /// gather the next shortlist. It cannot overflow.
    pub fn capacity(&self) -> usize {
        self.atoms + 2 * self.page
    }

    /// The tiles of one walk over `atoms` atoms.
    pub fn walk(&self, atoms: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (first, most) = (self.first_atoms, self.atoms);
        let tile = move |start: usize| {
            let len = start.saturating_mul(3).clamp(first, most);
            (start < atoms).then(|| start..start + len.min(atoms - start))
        };
        std::iter::successors(tile(0), move |last| tile(last.end))
    }

    /// All the tiles of a search.
    pub fn count(&self, work: &Workload) -> u64 {
        let blocks = work.rows.div_ceil(self.rows) as u64;
        let walks = blocks.saturating_mul(work.top.div_ceil(self.page) as u64);
        walks.saturating_mul(self.walk(work.atoms).count() as u64)
    }
}

/// The most candidates that the CPU's screen holds for a row.
pub(crate) fn max_candidates(top: usize) -> usize {
    top.saturating_mul(4).saturating_add(1024)
}

/// What a CPU task holds: two panels, and for each row two copies, its candidates and its selector.
fn host_task_bytes(work: &Workload, rows: usize) -> u64 {
    let width = work.width as u64 + 1;
    let lists = 12 * max_candidates(work.top) as u64 + 8 * Selector::capacity(work.top) as u64;
    6 * PANEL as u64 * (width + PANEL as u64) + (rows as u64) * (6 * width + lists + 256)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TINY: Limits = Limits { binding: 4096, alignment: 64, workgroups: 4 };

    prop_compose! {
        fn workloads()(
            rows in 0..100_000_usize, atoms in 0..100_000_usize,
            width in 1..2000_usize, top in 0..3000_usize,
        ) -> Workload {
            Workload { rows, atoms, width, top: top.min(atoms) }
        }
    }

    proptest! {
        #[test]
        fn plans_keep_to_the_limits_and_the_budget(
            work in workloads(), budget in 1_u64 << 20..1 << 28, threads in 1..40_usize,
        ) {
            let wishes = Wishes { tile: None, budget };
            let device = Tiling::for_device(&work, wishes, &TINY, 1 << 22).unwrap();
            prop_assert!(2 * device.rows * device.capacity() <= TINY.binding);
            prop_assert!(device.rows * ROW_STATE <= TINY.binding);
            prop_assert!(device.atoms * work.width <= TINY.reach());
            for plan in [device, Tiling::for_host(&work, wishes, &TINY, threads).unwrap()] {
                prop_assert!(plan.peak_bytes <= budget);
                prop_assert!(plan.batch * work.width <= TINY.reach());
                let mut next = 0;
                for tile in plan.walk(work.atoms) {
                    prop_assert!(tile.start == next && (1..=plan.atoms).contains(&tile.len()));
                    next = tile.end;
                }
                prop_assert_eq!(next, work.atoms);
            }
        }
    }
}
