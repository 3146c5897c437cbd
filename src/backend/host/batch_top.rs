//! BatchTopK's picks on the host, where each round searches only the rows that need it.

use std::slice::from_ref;

use super::{read, read_floats, write};
use crate::{
    Result,
    backend::{Atoms, Backend, Pass, Results, Scratch, Search, Searcher, View},
    results::batch_top::{Code, choose},
};

/// The share of the last batch's cut that the next search starts from.
const CAUTION: f32 = 0.85;

#[derive(Default)]
pub(super) struct BatchTop {
    scratch: Scratch,
    last_cut: f32,
}

impl BatchTop {
    pub fn pick(
        &mut self,
        backend: &dyn Backend,
        searcher: &dyn Searcher,
        (pass, atoms): (&Pass, &Atoms),
    ) -> Result<()> {
        let Pass { rows, width, ref picks, .. } = *pass;
        let mut find = |some: &[usize], places, floor| {
            let mut room = |name, each| self.scratch.get(backend, name, some.len() * each);
            let lists = [room("atoms", places)?, room("scores", places)?, room("counts", 1)?];
            let taken = match some.len() == rows {
                true => pass.centred.clone(),
                false => take_rows(pass, some, room("rows", width)?)?,
            };
            let (atoms, results) =
                (Atoms { threshold: Some(floor), ..atoms.clone() }, Results::new(lists, places));
            searcher.search(&Search::batches(searcher, &atoms, &taken, &results)?, &[], None)?;
            codes(&results)
        };
        let guess = CAUTION * self.last_cut;
        let (codes, cut) = choose([rows, atoms.count, picks.stride], guess, &mut find)?;
        self.last_cut = cut.filter(|cut| cut.is_finite()).unwrap_or(0.0);

        let (mut atoms, mut scores) = (vec![0; picks.atoms.len], vec![0; picks.scores.len]);
        let mut starts = vec![0];
        for (row, code) in codes.iter().enumerate() {
            for (slot, &(atom, score)) in (starts[row] as usize..).zip(code) {
                (atoms[slot], scores[slot]) = (atom, score.to_bits());
                atoms[scores.len() + slot] = row as u32;
            }
            starts.push(starts[row] + code.len() as u32);
        }
        write(&picks.atoms, &atoms)?;
        write(&picks.scores, &scores)?;
        picks.starts.iter().try_for_each(|to| write(to, &starts))
    }
}

fn take_rows(&Pass { ref centred, width, .. }: &Pass, rows: &[usize], to: View) -> Result<View> {
    let row = |view: &View, row| view.slice(row * width..(row + 1) * width);
    for (place, &number) in rows.iter().enumerate() {
        write(&row(&to, place), &read(from_ref(&row(centred, number)))?)?;
    }
    Ok(to)
}

fn codes(Results { atoms, scores, counts, stride }: &Results) -> Result<Vec<Code>> {
    let (atoms, scores) = (read(atoms.views())?, read_floats(scores)?);
    let lists = atoms.chunks(*stride).zip(scores.chunks(*stride)).zip(read(counts.views())?);
    let code = |((atoms, scores), count): ((&[u32], &[f32]), u32)| {
        atoms.iter().copied().zip(scores.iter().copied()).take(count as usize).collect()
    };
    Ok(lists.map(code).collect())
}
