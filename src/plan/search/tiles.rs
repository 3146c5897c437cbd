//! Cuts a search into tiles of rows by atoms, within a memory budget.

use std::ops::Range;

use super::{Screen, Workload};
use crate::{
    Error, Result,
    hardware::{Limits, Profile},
};

/// The widest rows that a device scores: four columns a pass stay under any driver's loop cap.
pub(crate) const MAX_DEVICE_WIDTH: usize = 32_768;
/// The longest shortlist that one walk of the atoms fills. Longer ones take a walk for each page.
pub(crate) const MAX_PAGE: usize = 16_384;
/// The most atoms between two selections, again for the loop cap.
const MAX_TILE_ATOMS: usize = 1 << 20;
/// The same for a tile that the caller chose, which no budget shrinks.
const MAX_REQUESTED_ATOMS: usize = 1 << 17;
/// Words of state for each row of a device's tile, beside its count of candidates.
pub(crate) const ROW_STATE: usize = 4;
/// Words of a screen's counts on a device, before its list.
pub(crate) const SCREENING_HEAD: usize = 5;
/// Atoms that the CPU's kernels score side by side.
pub(crate) const PANEL: usize = 16;
/// The work that a slow GPU does well within its driver's watchdog.
pub(crate) const MAX_FLOPS_AT_ONCE: u64 = 1 << 35;

/// What the caller asks of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    /// Rows and atoms. A plan lowers them to the workload and the limits, but not to the budget.
    pub tile: Option<(usize, usize)>,
    pub budget: u64,
}

impl Request {
    /// The default, with a budget that grows with a long shortlist.
    pub fn for_top(top: usize) -> Self {
        Self { budget: Self::DEFAULT.budget.max(256 * top as u64), ..Self::DEFAULT }
    }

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
    /// Atoms in a walk's first tile. Each later one is as long as seven times all before it, up to
    /// the most, so that a rising threshold turns most scores away.
    pub first_atoms: usize,
    /// Threads that share one tile of rows, each walking some of its tiles of atoms.
    pub splits: usize,
    /// A device's. The CPU decides on its own for each batch.
    pub screen: Option<Screen>,
    /// The upper bounds that the screen keeps for each row.
    pub places: usize,
    /// Whether the CPU may find each row's best atom from a copy of them all in f32.
    pub assigns: bool,
    /// The rows of all the batches.
    pub all_rows: usize,
    /// Whether the caller chose the tile. The search is then screened however little that pays.
    pub is_requested: bool,
    pub peak_bytes: u64,
}

impl Tiling {
    pub fn for_device(
        work: &Workload,
        request: Request,
        limits: &Limits,
        profile: Profile,
    ) -> Result<Self> {
        if work.width > MAX_DEVICE_WIDTH {
            let problem =
                format!("a GPU scores widths up to {MAX_DEVICE_WIDTH}, not {}", work.width);
            return Err(Error::limit(problem));
        }
        let (per_binding, entries) = (limits.rows_per_binding(work.width)?, limits.binding / 2);
        let page = work.top.clamp(1, MAX_PAGE.min(entries / 4));
        // A real GPU needs many scores in each dispatch to be busy, even in the first, whose scores
        // are all written out. Such a first tile would only slow a software adapter.
        let (first_scores, scores) = match profile {
            Profile::Hardware => (1 << 20, 1 << 24),
            Profile::Software => (0, 1 << 22),
        };
        let scores = (MAX_FLOPS_AT_ONCE / 2 / work.width as u64).min(scores) as usize;
        let (rows, atoms) = match request.tile {
            Some((rows, atoms)) => (rows, atoms.min(MAX_REQUESTED_ATOMS)),
            None => (1024, scores / work.rows.clamp(1, 1024)),
        };
        let rows =
            rows.min(work.rows).min(per_binding).min(limits.binding / ROW_STATE).clamp(1, 1 << 24);
        let atoms = atoms.min(work.atoms).min(per_binding).clamp(1, MAX_TILE_ATOMS);

        let tiling = |rows: usize, atoms: usize| {
            let tiling = Self {
                batch: rows,
                rows,
                atoms,
                page,
                first_atoms: (4 * page).max(512).max(first_scores / rows).min(atoms),
                splits: 1,
                screen: None,
                places: 0,
                all_rows: work.rows,
                is_requested: request.tile.is_some(),
                assigns: false,
                peak_bytes: 0,
            };
            tiling.with_device_peak(work)
        };
        let mut plan = tiling(rows, atoms);
        loop {
            // No kernel takes more than a workgroup for each row and 64 atoms.
            let fits = plan.rows.saturating_mul(plan.atoms.max(plan.kept())) <= entries
                && limits.grid(plan.rows * plan.atoms.div_ceil(64)).is_ok()
                && (plan.peak_bytes <= request.budget || request.tile.is_some());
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

    /// The same search through a screen, if that fits too. It changes no row's plain kernel.
    pub fn screened(
        self,
        screen: Screen,
        work: &Workload,
        budget: u64,
        limits: &Limits,
    ) -> Option<Self> {
        let places = screen.places(work.top, work.width);
        let (rows, first_atoms) = match screen {
            // The first tile is scored plainly. This balances it with what its floor lets through.
            Screen::Bytes => {
                let balance = (work.atoms as u64 * work.top as u64).isqrt();
                (self.rows.min(Screen::SIFTED_ROWS), balance.max(512) as usize)
            }
            Screen::Halves | Screen::Packed => (self.rows, self.first_atoms.max(4 * places)),
        };
        let (first_atoms, screen) = (first_atoms.min(self.atoms), Some(screen));
        let plan =
            Self { batch: rows, rows, first_atoms, screen, places, ..self }.with_device_peak(work);
        let longest = (2 * plan.kept()).saturating_mul(rows).max(plan.screening_words(work.width));
        (longest <= limits.binding && plan.peak_bytes <= budget).then_some(plan)
    }

    fn with_device_peak(self, work: &Workload) -> Self {
        let lists = 8 * (self.atoms + 2 * self.kept()) as u64 + 4 * (ROW_STATE as u64 + 1);
        // A batch's rows and results are on the device, and two batches' are in transit.
        let plain = self.rows as u64 * (lists + 3 * work.row_bytes());
        Self { peak_bytes: plain + 4 * self.screening_words(work.width) as u64, ..self }
    }

    /// The words of a screen's counts and list, and of the rows' codes.
    fn screening_words(&self, width: usize) -> usize {
        match self.screen {
            None => 0,
            Some(Screen::Bytes) => SCREENING_HEAD + self.atoms,
            Some(screen) => {
                screen.words(self.rows, width).saturating_add(SCREENING_HEAD + self.rows)
            }
        }
    }

    /// The workgroups that share a row's selection after a tile of so many atoms. Each keeps a
    /// page, so the square root gives the selection among their winners no more to read.
    pub fn parts(atoms: usize, page: usize) -> usize {
        const LONG_LIST: usize = 16_384;
        const LEAST_PART: usize = 4096;
        if atoms <= LONG_LIST.max(4 * page) {
            return 1;
        }
        (atoms / LEAST_PART).min((atoms / page).isqrt())
    }

    /// Room for a row's winners on a device. Its candidates have room for a whole tile, so neither
    /// list can overflow.
    pub fn kept(&self) -> usize {
        let room = |page| page * Self::parts(self.atoms, page);
        room(self.page).max(room(self.places.max(1)))
    }

    /// The tiles of one walk over `atoms` atoms.
    pub fn walk(&self, atoms: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (first, most) = (self.first_atoms, self.atoms);
        // For the bytes, a tile's launches cost more than the atoms that a low floor lets through.
        let growth = if self.screen == Some(Screen::Bytes) { 31 } else { 7 };
        let tile = move |start: usize| {
            let len = start.saturating_mul(growth).clamp(first, most);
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

    #[test]
    fn a_requested_tile_of_all_the_atoms_is_cut_to_a_modest_one() {
        let work = Workload { rows: 64, atoms: 1_000_000, width: 384, top: 10 };
        let request = Request { tile: Some((64, work.atoms)), ..Request::DEFAULT };
        let plan = Tiling::for_device(&work, request, &Limits::HOST, Profile::Hardware).unwrap();
        assert!(plan.peak_bytes <= request.budget, "{plan:?}");
    }

    proptest! {
        #[test]
        fn the_assignments_copy_never_breaks_a_budget(atoms in 1..40_000_usize, budget in 1_u64 << 16..1 << 20) {
            let (work, request) = (Workload { rows: 1000, atoms, width: 3, top: 1 }, Request { tile: None, budget });
            prop_assert!(Tiling::for_host(&work, request, &Limits::HOST, 2).unwrap().peak_bytes <= budget);
        }

        #[test]
        fn plans_keep_to_the_limits_and_the_budget(
            work in workloads(), budget in 1_u64 << 20..1 << 28, threads in 1..40_usize,
        ) {
            let request = Request { tile: None, budget };
            let device = Tiling::for_device(&work, request, &TINY, Profile::Hardware).unwrap();
            prop_assert!(2 * device.rows * device.atoms.max(device.kept()) <= TINY.binding);
            prop_assert!(device.rows * ROW_STATE <= TINY.binding);
            prop_assert!(device.atoms * work.width <= TINY.reach());
            let screened = [Screen::Bytes, Screen::Halves, Screen::Packed].map(|screen| device.screened(screen, &work, budget, &TINY));
            for plan in screened.iter().flatten() {
                prop_assert!(2 * plan.rows * plan.atoms.max(plan.kept()) <= TINY.binding);
            }
            let host = Tiling::for_host(&work, request, &TINY, threads).unwrap();
            for plan in [device, host].into_iter().chain(screened.into_iter().flatten()) {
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
