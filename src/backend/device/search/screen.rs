//! Which screen a search gets, and what that did.

use super::launch::{FEW_ROWS, Screening};
use crate::{
    backend::{Atoms, Search},
    hardware::Limits,
    plan::search::{
        Metric, Screen, Workload,
        tiles::{Request, Tiling},
    },
    results::Statistics,
};

/// `plain` with the screen that suits the search, if one does and `offers` it.
pub(crate) fn choose_screen(
    plain: Tiling,
    atoms: &Atoms,
    (work, request): (&Workload, Request),
    limits: &Limits,
    offers: impl Fn(Screen) -> bool,
) -> Option<Tiling> {
    /// The columns that a row's workgroup may have to rescore, within any driver's cap on loops.
    const MOST_RESCORED: usize = 3 << 19;
    let screens: &[_] =
        if work.rows <= FEW_ROWS { &[Screen::Bytes] } else { &[Screen::Halves, Screen::Packed] };
    let screen = screens.iter().copied().find(|&screen| offers(screen))?;
    let places = screen.places(work.top, work.width);
    let is_whole = || {
        atoms.arrays().all(|array| array.views().len() == 1)
            && screen.words(atoms.capacity(), work.width) <= limits.reach()
    };
    let can_serve = match screen {
        // Making the copy takes longer than a plain search.
        Screen::Bytes => !atoms.is_viewed && work.top <= plain.page,
        // Rescoring sorts a row's list in one run.
        _ if plain.rows <= FEW_ROWS || places > Screen::MOST_PLACES => false,
        Screen::Halves => is_whole(),
        Screen::Packed => places.next_multiple_of(64) * work.width <= MOST_RESCORED,
    };
    // Whoever chooses the tile has taken over the plan.
    let batch = Workload { rows: plain.rows, ..*work };
    let pays = plain.is_requested || screen.pays(&batch, atoms.is_viewed);
    let has_bounds = screen == Screen::Packed || atoms.format.metric != Metric::Distance;
    let is_wanted = atoms.suit_a_screen(work.top) && has_bounds && can_serve && pays;
    is_wanted.then(|| plain.screened(screen, work, request.budget, limits))?
}

/// A batch that goes through a screen.
#[derive(Clone, Copy)]
pub(crate) struct Screened {
    pub screen: Screen,
    rows: u64,
    /// Those that the screen sees.
    atoms: u64,
}

impl Screened {
    pub fn of(batch: &Search<'_>) -> Option<Self> {
        let (rows, count) = (batch.rows.rows(), batch.atoms.count);
        let (screen, atoms) = match batch.tiling.screen? {
            Screen::Bytes => (Screen::Bytes, count - batch.tiling.first_atoms),
            // A last batch of a few rows is scored in an order that rescoring does not follow.
            _ if rows <= FEW_ROWS => return None,
            screen => (screen, count),
        };
        Some(Self { screen, rows: rows as u64, atoms: atoms as u64 })
    }

    /// Given the words of [`Screening`].
    pub fn statistics(self, words: &[u32]) -> Statistics {
        let [rescored, wasted, violated, listed] =
            [Screening::Rescored, Screening::Wasted, Screening::Violated, Screening::Listed]
                .map(|word| u64::from(words[word as usize]));
        let (certified_rows, rescored) = match self.screen {
            Screen::Bytes => (self.rows, self.rows * rescored),
            Screen::Halves if violated != 0 => (0, rescored),
            Screen::Halves | Screen::Packed => (self.rows - listed, rescored),
        };
        Statistics {
            screened_scores: (certified_rows * self.atoms).saturating_sub(rescored),
            certified_rows,
            rescored_atoms: rescored + wasted,
            ..Statistics::default()
        }
    }
}
