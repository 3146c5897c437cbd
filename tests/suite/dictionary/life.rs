//! A dictionary that changes, beside a plain list that the reference searches afresh.

use proptest::prelude::*;
use wgfuse::{
    BackendKind, Dictionary, Engine, Filter, Filtered, Key, Matrix, Metric, Precision, Result,
    Scorer, check::Random,
};

use super::{
    Lists, METRICS, PRECISIONS, assert_lists, best_by, lists, matched, rounded, search_in,
};
use crate::rig::Rig;

suite! {
    Any: [
        any_history_gives_what_a_plain_list_does,
        numbers_are_never_used_again,
        bad_changes_change_nothing,
    ],
    Screens: [a_screen_sees_atoms_that_are_appended,],
    Gpu: [many_appends_allocate_in_proportion_to_their_atoms,],
}

#[derive(Clone, Debug)]
enum Event {
    Append(usize),
    Update,
    UpdateById,
    /// One atom in so many.
    Remove(usize),
    Mask(Option<usize>),
    Bias(bool),
    Compact,
    Reopen {
        from_disk: bool,
    },
    Search(Query),
}

#[derive(Clone, Copy, Debug, Default)]
struct Query {
    rows: usize,
    top: usize,
    allow_one_in: Option<usize>,
    /// The same for each of two tenants, among whom the rows are shared out, and for the last row.
    allow_each_one_in: Option<[usize; 3]>,
    /// The most atoms that a row may not get, from its second best on.
    excludes: usize,
    by_id: bool,
    /// How many of the first row's atoms pass, give or take ties.
    passing: Option<usize>,
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let one_in = || prop::sample::select(vec![1, 2, 3, 40, 500]);
    let query = (
        1..7_usize,
        1..25_usize,
        prop::option::of(one_in()),
        prop::option::of([one_in(), one_in(), one_in()]),
        prop::sample::select(vec![0, 0, 1, 1, 5, 300, 1400]),
        any::<bool>(),
        prop::option::of(0..90_usize),
    );
    let event = prop_oneof![
        4 => prop_oneof![0..40_usize, 300..1300_usize].prop_map(Event::Append),
        1 => Just(Event::Update),
        1 => Just(Event::UpdateById),
        2 => one_in().prop_map(|n| Event::Remove(n + 1)),
        1 => prop::option::of(one_in().prop_map(|n| n + 1)).prop_map(Event::Mask),
        1 => any::<bool>().prop_map(Event::Bias),
        1 => Just(Event::Compact),
        2 => any::<bool>().prop_map(|from_disk| Event::Reopen { from_disk }),
        4 => query.prop_map(|(rows, top, allow_one_in, allow_each_one_in, excludes, by_id, passing)| {
            Event::Search(Query { rows, top, allow_one_in, allow_each_one_in, excludes, by_id, passing })
        }),
    ];
    prop::collection::vec(event, 1..14)
}

#[derive(Clone, Default)]
struct Atom {
    id: u64,
    values: Vec<f32>,
    bias: f32,
    is_masked: bool,
    is_removed: bool,
}

struct Life<'a> {
    rig: &'a Rig,
    dictionary: Dictionary,
    list: Vec<Atom>,
    random: Random,
    /// Ids of our own that have been removed, and so can be used again; and the last new one.
    free: Vec<u64>,
    last: u64,
}

impl Life<'_> {
    /// A GPU is exact only on small integers.
    fn values(&mut self, len: usize) -> Vec<f32> {
        if self.rig.is_gpu() { self.random.integers(len, 4) } else { self.random.normal(len) }
    }

    fn below(&mut self, end: usize) -> usize {
        self.random.normal(1)[0].to_bits() as usize / 8 % end.max(1)
    }

    fn one_in(&mut self, n: usize) -> Vec<u32> {
        (0..self.list.len() as u32).filter(|_| self.below(n) == 0).collect()
    }

    /// New atoms, as they are given and as they are stored.
    fn atoms(&mut self, count: usize) -> (Vec<f32>, Vec<Vec<f32>>) {
        let (given, width) =
            (self.values(count * self.dictionary.width()), self.dictionary.width());
        let stored = rounded(&given, self.dictionary.precision());
        (given, stored.chunks(width).map(<[_]>::to_vec).collect())
    }

    fn apply(&mut self, event: Event, folder: &std::path::Path) -> Result<()> {
        let (count, width) = (self.list.len(), self.dictionary.width());
        match event {
            Event::Append(more) => {
                let (given, stored) = self.atoms(more);
                let (given, has_ids) = (Matrix::new(&given, width)?, self.dictionary.has_ids());
                let ids = Vec::from_iter((count..count + more).map(|atom| self.new_id(atom)));
                let first = match has_ids {
                    true => self.dictionary.append_with_ids(given, &ids)?,
                    false => self.dictionary.append(given)?,
                };
                assert_eq!(first as usize, count);
                let atom = |(id, values)| Atom { id, values, ..Atom::default() };
                self.list.extend(ids.into_iter().zip(stored).map(atom));
            }
            Event::UpdateById => {
                let mut numbers = Vec::from_iter(self.one_in(2).into_iter().take(30));
                numbers.retain(|&atom| !self.list[atom as usize].is_removed);
                let half = numbers.len() / 2;
                numbers.rotate_left(half);
                let (given, stored) = self.atoms(numbers.len());
                self.dictionary
                    .update_by_id(&self.ids_of(&numbers), Matrix::new(&given, width)?)?;
                numbers
                    .iter()
                    .zip(stored)
                    .for_each(|(&at, new)| self.list[at as usize].values = new);
            }
            Event::Update => {
                let first = self.below(count);
                let (given, stored) = self.atoms((count - first).min(50));
                self.dictionary.update(first, Matrix::new(&given, width)?)?;
                self.list[first..].iter_mut().zip(stored).for_each(|(atom, new)| atom.values = new);
            }
            Event::Remove(n) => {
                let numbers = Vec::from_iter(self.one_in(n).into_iter().rev());
                match n % 2 {
                    0 => self.dictionary.remove(&numbers)?,
                    _ => self.dictionary.remove_by_id(&self.ids_of(&numbers))?,
                }
                for atom in numbers.into_iter().map(|atom| atom as usize) {
                    if !std::mem::replace(&mut self.list[atom].is_removed, true) {
                        self.free.push(self.list[atom].id);
                    }
                }
            }
            Event::Mask(n) => {
                let flags = n.map(|n| Vec::from_iter((0..count).map(|_| self.below(n) == 0)));
                self.dictionary.set_mask(flags.as_deref())?;
                for (at, atom) in self.list.iter_mut().enumerate() {
                    atom.is_masked = flags.as_ref().is_some_and(|flags| flags[at]);
                }
            }
            Event::Bias(is_set) => {
                let bias = (is_set && self.dictionary.metric() != Metric::Distance)
                    .then(|| self.values(count));
                self.dictionary.set_bias(bias.as_deref())?;
                for (at, atom) in self.list.iter_mut().enumerate() {
                    atom.bias = bias.as_ref().map_or(0.0, |bias| bias[at]);
                }
            }
            Event::Compact => {
                assert_eq!(self.dictionary.compact()?, self.numbers(|atom| !atom.is_removed));
                self.list.retain(|atom| !atom.is_removed);
                if !self.dictionary.has_ids() {
                    self.list.iter_mut().zip(0..).for_each(|(atom, number)| atom.id = number);
                }
            }
            Event::Reopen { from_disk: true } => {
                // After the first time, this replaces the file that is mapped.
                self.dictionary.save(folder.join("file"))?;
                self.dictionary = Dictionary::open(self.rig.engine(), folder.join("file"))?;
            }
            Event::Reopen { from_disk: false } => {
                self.dictionary =
                    Dictionary::from_bytes(self.rig.engine(), &self.dictionary.to_bytes().wait()?)?;
            }
            Event::Search(query) => self.search(query)?,
        }
        assert_eq!(self.dictionary.atoms(), self.list.len());
        assert_eq!(self.dictionary.removed(), self.numbers(|atom| atom.is_removed));
        self.check_ids()
    }

    fn new_id(&mut self, atom: usize) -> u64 {
        self.last = (self.last + 0x13_5791_3579_1357) & Dictionary::MAX_ID;
        if self.dictionary.has_ids() { self.free.pop().unwrap_or(self.last) } else { atom as u64 }
    }

    /// A removed atom's own id may be another's by now, so one that never was takes its place.
    fn ids_of(&self, atoms: &[u32]) -> Vec<u64> {
        Vec::from_iter(atoms.iter().map(|&atom| match self.list.get(atom as usize) {
            None => Filter::NO_ID,
            Some(atom) if atom.is_removed && self.dictionary.has_ids() => 7,
            Some(atom) => atom.id,
        }))
    }

    fn check_ids(&self) -> Result<()> {
        let (live, dictionary) = (self.numbers(|atom| !atom.is_removed), &self.dictionary);
        let ids = self.ids_of(&live);
        assert_eq!(dictionary.ids(), ids);
        assert!(ids.iter().map(|&id| dictionary.find(id)).eq(live.iter().copied().map(Some)));
        assert!(!dictionary.has_ids() || self.free.iter().all(|&id| dictionary.find(id).is_none()));

        let some =
            Vec::from_iter(live.iter().rev().step_by(40).chain(live.iter().take(3)).copied());
        let got = dictionary.get(&self.ids_of(&some)).wait()?;
        assert_eq!(got.len(), some.len() * dictionary.width());
        for (got, &atom) in got.chunks(dictionary.width()).zip(&some) {
            let want = &self.list[atom as usize].values;
            if dictionary.metric() == Metric::Cosine {
                let length = want.iter().map(|x| x * x).sum::<f32>().sqrt();
                assert!(got.iter().zip(want).all(|(got, want)| (got - want / length).abs() < 1e-6));
            } else {
                assert_eq!(got, want);
            }
        }
        Ok(())
    }

    fn numbers(&self, wanted: fn(&Atom) -> bool) -> Vec<u32> {
        (0..).zip(&self.list).filter(|(_, atom)| wanted(atom)).map(|(number, _)| number).collect()
    }

    /// Every atom of the list in each row's order, whether it may be chosen or not.
    fn ranked(&self, rows: Matrix<'_>) -> Result<Lists> {
        let values = Vec::from_iter(self.list.iter().flat_map(|atom| atom.values.iter().copied()));
        let (bias, metric) =
            (Vec::from_iter(self.list.iter().map(|atom| atom.bias)), self.dictionary.metric());
        let builder = Dictionary::builder(Matrix::new(&values, rows.width())?).metric(metric);
        let builder = if metric == Metric::Distance { builder } else { builder.bias(&bias) };
        Ok(lists(&best_by(metric, usize::MAX).search(&builder.build(&Engine::reference())?, rows)?))
    }

    fn search(&mut self, query: Query) -> Result<()> {
        let (count, width, metric) =
            (self.list.len(), self.dictionary.width(), self.dictionary.metric());
        let values = self.values(query.rows * width);
        let rows = Matrix::new(&values, width)?;
        let mut want = self.ranked(rows)?;
        let allowed = query.allow_one_in.map(|n| self.one_in(n));
        let allowed_each = query.allow_each_one_in.map(|shares| {
            let lists = shares.map(|n| self.one_in(n));
            let own = |row| lists[if row + 1 == query.rows { 2 } else { row % 2 }].clone();
            Vec::from_iter((0..query.rows).map(own))
        });
        let excluded = Vec::from_iter(want.iter().enumerate().map(|(row, list)| {
            let atoms = list.iter().skip(1).map(|it| it.0).chain([Filter::NONE]);
            Vec::from_iter(atoms.take(query.excludes.div_ceil(row + 1)))
        }));
        let threshold =
            query.passing.and_then(|passing| Some(want[0].get(passing % count.max(1))?.1));

        let top = if threshold.is_some() { usize::MAX } else { query.top };
        for (row, list) in want.iter_mut().enumerate() {
            list.retain(|&(atom, score)| {
                let Atom { is_masked, is_removed, .. } = self.list[atom as usize];
                !(is_masked || is_removed)
                    && allowed.as_ref().is_none_or(|all| all.binary_search(&atom).is_ok())
                    && allowed_each.as_ref().is_none_or(|all| all[row].binary_search(&atom).is_ok())
                    && !excluded[row].contains(&atom)
                    && threshold.is_none_or(|t| {
                        if metric == Metric::Distance { score < t } else { score > t }
                    })
            });
            list.truncate(top);
        }
        let given = Given { allowed, allowed_each, excluded, threshold };
        let dictionary = match query.by_id {
            true => given.filter(&self.dictionary, Filter::by_id(), |it| self.ids_of(it))?,
            false => given.filter(&self.dictionary, Filter::new(), <[_]>::to_vec)?,
        };
        // With a tile of its own, a GPU screens however small the search is.
        let scorer = if query.top.is_multiple_of(2) {
            best_by(metric, top).tile(8, 5000)
        } else {
            best_by(metric, top)
        };
        let got = match threshold {
            Some(_) => matched(&scorer.range_search(&dictionary, rows, usize::MAX)?),
            None => lists(&search_in(self.rig, scorer, &dictionary, &values)?),
        };
        assert_lists(&got, &want);
        Ok(())
    }
}

/// A filter, by the atoms' numbers.
struct Given {
    allowed: Option<Vec<u32>>,
    allowed_each: Option<Vec<Vec<u32>>>,
    excluded: Vec<Vec<u32>>,
    threshold: Option<f32>,
}

impl Given {
    fn filter<'a, K: Key + Clone + 'static>(
        &self,
        dictionary: &'a Dictionary,
        open: Filter<'static, K>,
        keys: impl Fn(&[u32]) -> Vec<K>,
    ) -> Result<Filtered<'a>> {
        let each = |lists: &[Vec<u32>]| Vec::from_iter(lists.iter().map(|list| keys(list)));
        let (allowed, allowed_each) =
            (self.allowed.as_deref().map(&keys), self.allowed_each.as_deref().map(each));
        let allowed_each =
            allowed_each.as_ref().map(|all| Vec::from_iter(all.iter().map(|it| &**it)));
        let excluded = each(&self.excluded);
        let (flat, excluded) = (excluded.concat(), Vec::from_iter(excluded.iter().map(|it| &**it)));
        let filter = allowed.as_deref().into_iter().fold(open, Filter::allow);
        let filter = allowed_each.as_deref().into_iter().fold(filter, Filter::allow_each);
        let filter = match excluded[0].len() {
            0 => filter,
            1 => filter.exclude(&flat),
            _ => filter.exclude_each(&excluded),
        };
        dictionary.filtered(self.threshold.into_iter().fold(filter, Filter::threshold))
    }
}

fn any_history_gives_what_a_plain_list_does(rig: &Rig) -> Result<()> {
    let metrics = METRICS.into_iter().filter(|&metric| !rig.is_gpu() || metric != Metric::Cosine);
    let kinds =
        (prop::sample::select(Vec::from_iter(metrics)), prop::sample::select(PRECISIONS.to_vec()));
    let sizes =
        (prop::sample::select(vec![0, 5, 1020, 1500]), prop::sample::select(vec![3, 16, 22, 49]));
    rig.for_all(
        80,
        (kinds, sizes, events(), any::<u64>()),
        |((metric, precision), (count, width), events, seed)| {
            let folder = tempfile::tempdir().unwrap();
            let builder = Dictionary::builder(Matrix::new::<f32>(&[], width)?)
                .metric(metric)
                .precision(precision);
            let builder = if seed % 3 == 0 { builder } else { builder.ids(&[]) };
            let dictionary = builder.screen(seed % 8 != 0).build(rig.engine())?;
            let (list, free, random) = (Vec::new(), Vec::new(), Random::new(seed));
            let mut life = Life { rig, dictionary, list, random, free, last: 0 };
            let last = Event::Search(Query { rows: 4, top: 8, ..Query::default() });
            let mut events = [Event::Append(count)].into_iter().chain(events).chain([last]);
            events.try_for_each(|event| life.apply(event, folder.path()))
        },
    );
    Ok(())
}

fn numbers_are_never_used_again(rig: &Rig) -> Result<()> {
    let mut dictionary = Dictionary::new(rig.engine(), Matrix::new(&[1.0, 2.0], 1)?)?;
    dictionary.remove(&[1, 1])?;
    dictionary.remove(&[1])?;
    assert_eq!(dictionary.append(Matrix::new(&[0.5], 1)?)?, 2);
    dictionary.set_mask(None)?;
    dictionary.update(1, Matrix::new(&[9.0], 1)?)?;
    assert_eq!(
        lists(&search_in(rig, Scorer::by_value(9), &dictionary, &[1.0])?),
        [[(0, 1.0), (2, 0.5)]]
    );
    dictionary.remove(&[0, 2])?;
    assert_eq!((dictionary.compact()?, dictionary.bytes()), (vec![], 0));
    assert_eq!(dictionary.append(Matrix::new(&[4.0], 1)?)?, 0);
    assert_eq!(lists(&search_in(rig, Scorer::by_value(9), &dictionary, &[1.0])?), [[(0, 4.0)]]);
    Ok(())
}

fn bad_changes_change_nothing(rig: &Rig) -> Result<()> {
    let builder = Dictionary::builder(Matrix::new(&[1.0, 2.0], 1)?).precision(Precision::Bf16);
    let mut dictionary = builder.build(rig.engine())?;
    let before = dictionary.to_bytes().wait()?;
    assert_fails!(dictionary.remove(&[0, 2]), Shape, "no atom 2");
    assert_fails!(dictionary.append(Matrix::new(&[1.0, 2.0], 2)?), Shape, "width 2");
    assert_fails!(dictionary.append(Matrix::new(&[1.0, f32::MAX], 1)?), Limit, "bf16");
    assert_eq!(dictionary.to_bytes().wait()?, before);
    Ok(())
}

/// Each new atom is the best for the row that it was made from, through the bytes and the halves.
fn a_screen_sees_atoms_that_are_appended(rig: &Rig) -> Result<()> {
    let mut random = Random::new(0);
    let mut dictionary =
        Dictionary::new(rig.engine(), Matrix::new(&random.normal(1500 * 24), 24)?)?;
    for round in 0..8 {
        let rows = if round % 3 == 2 && rig.kind != BackendKind::Wgpu { 12 } else { 2 };
        let (rows, others) = (random.normal(rows * 24), random.normal(230 * 24));
        dictionary.append(Matrix::new(&others, 24)?)?;
        let longer = Vec::from_iter(rows.iter().map(|x| 9.0 * x));
        let first = dictionary.append(Matrix::new(&longer, 24)?)?;
        let found = search_in(rig, Scorer::by_value(1).tile(16, 5000), &dictionary, &rows)?;
        assert_eq!(found.atoms()[0], first);
        assert!(
            found.statistics().screened_scores > 0 || (rig.tight && found.rows() > 8),
            "{round}"
        );
        dictionary.remove(&Vec::from_iter(first..first + found.rows() as u32))?;
    }
    Ok(())
}

fn many_appends_allocate_in_proportion_to_their_atoms(rig: &Rig) -> Result<()> {
    let (engine, values) = (rig.fresh(), vec![1.0; 50 * 64]);
    let atoms = Matrix::new(&values, 64)?;
    let mut dictionary = Dictionary::builder(atoms).bias(&[0.0; 50]).build(&engine)?;
    let before = engine.counters().buffer_bytes;
    for _ in 0..200 {
        let first = dictionary.append(atoms)?;
        dictionary.remove(&[first])?;
    }
    let (held, allocated) =
        (4 * 65 * dictionary.atoms() as u64, engine.counters().buffer_bytes - before);
    assert!(
        dictionary.bytes() < held * 13 / 10 && (held..8 * held).contains(&allocated),
        "{allocated}"
    );
    Ok(())
}
