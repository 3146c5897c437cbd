//! BatchTopK's choice: the s·B largest positive scores of a whole batch, with ties going to the lower
//! row and then the lower atom.
//!
//! It is made from shortlists. A row that keeps the whole of its list may be owed more, so it is
//! searched again for a longer one. At most s·B/L rows can keep all of L places, so each round takes
//! fewer rows and about the same memory, and no row is ever capped.

use crate::Result;

/// A row's atoms and their scores, best first.
pub(crate) type Code = Vec<(u32, f32)>;

/// One round of searches: the most rows that it may have to take, and the length of their lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Round {
    pub rows: usize,
    pub places: usize,
}

/// All that B rows may need, for K atoms and s.
pub(crate) fn rounds([rows, atoms, top]: [usize; 3]) -> impl Iterator<Item = Round> {
    let first = Round { rows, places: top.saturating_mul(4).min(atoms) };
    std::iter::successors(Some(first), move |last| {
        let rows = rows.saturating_mul(top) / last.places;
        let places = last.places.saturating_mul(8).min(atoms);
        (rows > 0 && places > last.places).then_some(Round { rows, places })
    })
}

/// Finds so many places for each of some rows, among the scores above a floor.
pub(crate) type Find<'a> = dyn FnMut(&[usize], usize, f32) -> Result<Vec<Code>> + 'a;

/// Each row's picks, and the least of them if there are as many as s·B. A `guess` that is a little
/// below that saves work, and no guess changes the result.
pub(crate) fn choose(
    sizes @ [rows, _, top]: [usize; 3],
    guess: f32,
    find: &mut Find<'_>,
) -> Result<(Vec<Code>, Option<f32>)> {
    let (mut codes, mut open) = (vec![Code::new(); rows], Vec::from_iter(0..rows));
    let mut cut = None;
    for Round { places, .. } in rounds(sizes) {
        let found = find(&open, places, cut.map_or(guess, f32::next_down))?;
        open.iter().zip(found).for_each(|(&row, code)| codes[row] = code);
        cut = trim(&mut codes, rows * top);
        open.retain(|&row| codes[row].len() == places);
        if open.is_empty() {
            break;
        }
    }
    if cut.is_none() && guess > 0.0 { choose(sizes, 0.0, find) } else { Ok((codes, cut)) }
}

/// Keeps the `wanted` best, and gives the least of those if there are so many.
fn trim(codes: &mut [Code], wanted: usize) -> Option<f32> {
    // Scores are above 0, so their bits order them.
    let mut all = Vec::from_iter(codes.iter().flatten().map(|&(_, score)| score.to_bits()));
    let spare = all.len().checked_sub(wanted).filter(|_| wanted > 0)?;
    let (_, &mut bits, above) = all.select_nth_unstable(spare);
    let mut ties = 1 + above.iter().filter(|&&other| other == bits).count();
    let cut = f32::from_bits(bits);
    for code in codes {
        let above = code.partition_point(|&(_, score)| score > cut);
        let tied = code[above..].partition_point(|&(_, score)| score == cut).min(ties);
        code.truncate(above + tied);
        ties -= tied;
    }
    Some(cut)
}
