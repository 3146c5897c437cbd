//! What one launch reads of a dictionary. A *place* counts the atoms that a search walks.

use std::ops::Range;

use super::launch::{ABSENT, Operands, ProductArgs, key_of};
use crate::{
    backend::{Array, Atoms, Chosen, Search},
    results::Rank,
};

fn list(atoms: &Atoms) -> Option<&[u32]> {
    atoms.subset.as_ref()?.numbers()
}

fn number(atoms: &Atoms, place: usize) -> usize {
    list(atoms).map_or(place, |list| list[place] as usize)
}

fn mask(atoms: &Atoms) -> Option<&Array> {
    atoms.mask.as_ref().filter(|_| atoms.subset.is_none())
}

/// The first of some places, and those after it whose atoms lie with its own in every array.
pub(super) fn together(atoms: &Atoms, places: Range<usize>) -> Range<usize> {
    let first = number(atoms, places.start);
    let words = atoms.bias.iter().chain(&atoms.thresholds).map(|array| array.run_from(first).len);
    let bits =
        mask(atoms).map(|mask| mask.run_from(first / 32).len.saturating_mul(32) - first % 32);
    let run = words.chain(bits).fold(atoms.records.run_from(first), usize::min);
    let count = match list(atoms) {
        Some(list) => list[places.clone()].partition_point(|&atom| (atom as usize) < first + run),
        None => places.len().min(run),
    };
    places.start..places.start + count
}

/// For some places that lie [`together`].
pub(super) fn of(op: &Search<'_>, places: Range<usize>) -> Operands {
    let (atoms, format, rows) = (op.atoms, op.atoms.format, op.rows.rows());
    let span = number(atoms, places.start)..number(atoms, places.end - 1) + 1;
    let mut args = ProductArgs {
        rows: rows as u32,
        atoms: span.len() as u32,
        width: format.width as u32,
        first_atom: span.start as u32,
        packing: format.packing as u32,
        metric: format.metric as u32,
        record_words: format.words() as u32,
        bar: atoms.threshold.map_or(0, key_of),
        list_at: if atoms.subset.is_some() { 0 } else { ABSENT },
        before: places.start as u32,
        after: places.end as u32,
        by_magnitude: (op.rank == Rank::Magnitude).into(),
        capacity: op.tiling.atoms as u32,
        ..ProductArgs::default()
    };
    if let Some(Chosen::Counted(_)) = atoms.subset {
        [args.is_counted, args.list_at, args.before_at, args.after_at] =
            [1, atoms.count + 1, span.start, span.end].map(|at| at as u32);
    }
    let part = |array: Option<&Array>, words: Range<usize>| {
        Some(array?.run_from(words.start).slice(0..words.len()))
    };
    Operands {
        args,
        format,
        rows: op.rows.view(0..rows),
        atoms: atoms.records.view(span.clone()),
        bias: part(atoms.bias.as_ref(), span.clone()),
        mask: part(mask(atoms), span.start / 32..span.end.div_ceil(32)),
        thresholds: part(atoms.thresholds.as_ref(), span),
    }
}
