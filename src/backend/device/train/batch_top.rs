//! [BatchTopK's picks](crate::results::batch_top) on a device, with nothing read back. So every round
//! is run, on as many rows as could need it.
//!
//! The rounds' lists lie one after another in a pool, and each row has the place of its latest.

use super::stage::{CUT_DIGITS, CUT_ROWS, DIGIT_VALUES, LIST, Launch, TrainArgs, arrays::*};
use crate::{
    Result,
    backend::{Atoms, Backend, Pass, Picks, Results, Scratch, Search, Searcher},
    results::batch_top::{Round, rounds},
};

/// One workgroup walks a batch's rows, within any driver's loop cap.
pub(crate) const MAX_BATCH_TOP_ROWS: usize = 1 << 18;

/// The slots that a round takes in the pool. It ends where any device can bind the next.
fn slots(Round { rows, places }: Round) -> usize {
    rows.saturating_mul(places).saturating_add(63) / 64 * 64
}

/// The slots in the pool, for B rows, K atoms and s.
pub(crate) fn pool_slots(sizes: [usize; 3]) -> usize {
    rounds(sizes).map(slots).fold(0, usize::saturating_add)
}

/// Each round's searches, and what follows them.
pub(crate) fn plan<'a>(
    (backend, searcher): (&dyn Backend, &dyn Searcher),
    scratch: &mut Scratch,
    &Pass { rows, width, ref centred, ref picks, .. }: &Pass,
    encoder: &'a Atoms,
) -> Result<Vec<(Vec<Search<'a>>, Vec<Launch>)>> {
    let Picks { atoms: picks, scores, stride: top, starts } = picks;
    let (sizes, starts) = ([rows, encoder.count, *top], starts.as_ref().expect("they are ragged"));
    let rounds = Vec::from_iter(rounds(sizes));
    let most_taken = rounds.get(1).map_or(1, |second| second.rows);
    let mut room = |name, len| scratch.get(backend, name, len);
    let (pooled_atoms, pool) =
        (&room("pooled atoms", pool_slots(sizes))?, &room("pooled scores", pool_slots(sizes))?);
    let (lists, found) = (&room("lists", LIST * rows)?, room("list lengths", rows)?);
    let counts = &room("cut counts", CUT_DIGITS * DIGIT_VALUES)?;
    let (chosen, taken) =
        (&room("full rows", most_taken)?, &room("rows again", most_taken * width)?);

    let (mut planned, mut first) = (Vec::new(), 0);
    for (index, &round) in rounds.iter().enumerate() {
        let own = first..first + round.rows * round.places;
        let views = [pooled_atoms.slice(own.clone()), pool.slice(own), found.slice(0..round.rows)];
        let searched = if index == 0 { centred } else { taken }.slice(0..round.rows * width);
        let results = Results::new(views, round.places);
        let searches = Search::batches(searcher, encoder, &searched, &results)?;

        first += slots(round);
        let next = rounds.get(index + 1);
        let args = TrainArgs {
            rows: rows as u32,
            width: width as u32,
            stride: round.places as u32,
            ragged: scores.len as u32,
            first_pick: first as u32,
            next_stride: next.map_or(0, |next| next.places as u32),
            is_first_round: u32::from(index == 0),
            ..TrainArgs::default()
        };
        let mut launches = vec![Launch::Clear(counts.clone()), Launch::Clear(chosen.clone())];
        let threads = rows.div_ceil(CUT_ROWS) * DIGIT_VALUES;
        launches.extend((0..CUT_DIGITS as u32).map(|digit| {
            CountAbove { pool, lists, counts }.launch(TrainArgs { digit, ..args }, threads)
        }));
        launches.push(CutLists { pool, counts, lists }.launch(args, rows));
        launches.push(SharePicks { counts, lists, starts, chosen }.launch(args, 1));
        launches.push(match next {
            Some(&Round { rows, .. }) => TakeRows { chosen, centred, taken }
                .launch(TrainArgs { rows: rows as u32, ..args }, rows * width),
            None => PackPicks { pooled_atoms, pool, lists, starts, picks, scores }
                .launch(args, scores.len),
        });
        planned.push((searches, launches));
    }
    Ok(planned)
}
