//! A screen must never change a bit. `device_screens.rs` has more for GPUs.

use std::cell::Cell;

use proptest::prelude::*;
use wgfuse::{
    Dictionary, Engine, Filter, Matrix, Metric, Precision, Rank, Result, Scorer, Statistics,
    check::{Check, Random},
};

use super::{
    assert_lists, assert_same_shortlists, by_sorting,
    hostile::{hostile, hostilities},
    lists, rounded, search_in, with_codes,
};
use crate::rig::Rig;

suite! {
    Screens: [hostile_inputs_change_no_bit, nor_do_they_in_halves_by_distance_or_past_thresholds,],
    CpuKernels: [
        errors_aligned_with_the_row_lose_nothing,
        errors_of_the_row_lose_nothing,
        a_hope_that_fails_loses_nothing,
        an_axis_tames_columns_that_all_vectors_share,
        hostile_inputs_change_no_assignment,
        ties_go_to_the_lower_atom_in_any_order_of_visits,
        the_longest_sums_do_not_overflow,
        giving_up_midway_loses_nothing,
    ],
    Cpu: [
        a_tensor_that_stays_put_comes_to_be_screened,
        codes_are_made_and_mended_only_once_they_pay,
        bytes_give_way_where_they_leave_too_many,
        a_filter_does_not_choose_the_centre,
        duplicates_hand_the_assignment_to_the_codes,
        the_copy_is_half_the_atoms_and_can_be_refused,
    ],
}

/// Counts the searches of which a screen did most: all, and those of more than eight rows.
#[derive(Debug, Default)]
struct Tally {
    cases: Cell<u32>,
    screened: Cell<u32>,
    of_many_rows: Cell<u32>,
}

impl Tally {
    fn add(&self, found: &wgfuse::Shortlists) {
        let Statistics { scores, screened_scores, .. } = found.statistics();
        let is_screened = 2 * screened_scores > scores;
        self.cases.update(|count| count + 1);
        self.screened.update(|count| count + u32::from(is_screened));
        self.of_many_rows.update(|count| count + u32::from(is_screened && found.rows() > 8));
    }

    fn require(&self, one_in: u32, needs_many_rows: bool) {
        assert!(self.screened.get() > self.cases.get() / one_in, "{self:?}");
        assert!(self.of_many_rows.get() > 0 || !needs_many_rows, "{self:?}");
    }
}

fn coded(rig: &Rig, atoms: &[f32], width: usize) -> Result<Dictionary> {
    with_codes(Dictionary::new(rig.engine(), Matrix::new(atoms, width)?)?)
}

/// With the bits that the CPU would choose for a small dictionary, and with its fewest.
fn at_each_resolution(scorer: Scorer) -> [Scorer; 2] {
    [scorer, scorer.tile(64, 1 << 16)]
}

fn nor_do_they_in_halves_by_distance_or_past_thresholds(rig: &Rig) -> Result<()> {
    let sizes = (prop_oneof![1..4_usize, 4..20_usize], 1024..2200_usize, 16..50_usize, 1..32_usize);
    let ranks = [Rank::Value, Rank::Magnitude, Rank::Distance, Rank::Distance].to_vec();
    let kinds =
        (prop::sample::select(ranks), prop::sample::select(super::PRECISIONS.to_vec()), 0..3);
    let tally = Tally::default();
    rig.for_all(
        160,
        (sizes, kinds, hostilities(), any::<u64>()),
        |((rows, count, width, top), (rank, precision, thresholds), hostilities, seed)| {
            // Some rows are atoms too, and all lie where those do.
            let all = hostile(&mut Random::new(seed), count + rows / 2, width, &hostilities);
            let (atoms, rows) =
                (rounded(&all[..count * width], precision), &all[all.len() - rows * width..]);
            let metric = match rank {
                Rank::Distance => Metric::Distance,
                _ if seed % 2 == 0 => Metric::Cosine,
                _ => Metric::Dot,
            };
            let scorer = Scorer::new(rank, top);
            let scorer = if rig.is_gpu() || seed % 3 == 0 { scorer.tile(64, 5000) } else { scorer };
            let builder = Dictionary::builder(Matrix::new(&atoms, width)?).metric(metric);
            let plain = match rig.is_gpu() {
                true => builder.clone().precision(precision).screen(false).build(rig.engine())?,
                false => builder.clone().precision(Precision::F32).build(&Engine::reference())?,
            };
            // Each threshold ties with a score that would have been chosen.
            let rows_matrix = Matrix::new(rows, width)?;
            let ties = scorer.search(&plain, rows_matrix)?.scores().to_vec();
            let ties = Vec::from_iter(
                ties.iter().map(|&x| if rank == Rank::Magnitude { x.abs() } else { x }),
            );
            let each = Vec::from_iter((0..count).map(|atom| ties[atom % ties.len()]));
            let filter = match thresholds {
                0 => Filter::new(),
                1 => Filter::new().threshold(ties[top / 2]),
                _ => Filter::new().thresholds(&each),
            };
            let dictionary = with_codes(builder.precision(precision).build(rig.engine())?)?;
            let got = search_in(rig, scorer, &*dictionary.filtered(filter)?, rows)?;
            assert_same_shortlists(&got, &scorer.search(&*plain.filtered(filter)?, rows_matrix)?);
            tally.add(&got);
            Ok(())
        },
    );
    tally.require(if rig.is_gpu() { u32::MAX } else { 3 }, false);
    Ok(())
}

/// The CPU must give the reference's bits, and a GPU those that it gives with no screen.
fn hostile_inputs_change_no_bit(rig: &Rig) -> Result<()> {
    let counts = prop_oneof![30 => 1024..2600_usize, 1 => 12_000..20_000_usize];
    let rows = prop_oneof![4 => 1..4_usize, 4 => 4..20_usize, 1 => 20..60_usize];
    // Only wider vectors give the bytes grounds for hope.
    let sizes = (rows, counts, prop_oneof![6 => 16..80_usize, 1 => 80..300_usize], 1..32_usize);
    let data = (hostilities(), hostilities(), prop::option::of(hostilities()));
    let tally = Tally::default();
    rig.for_all(
        400,
        (sizes, data, any::<(bool, bool, u64)>()),
        |((rows, count, width, top), data, (signed, tiled, seed))| {
            let mut random = Random::new(seed);
            let (rows, atoms) = (
                hostile(&mut random, rows, width, &data.0),
                hostile(&mut random, count, width, &data.1),
            );
            let bias = data.2.map(|hostilities| hostile(&mut random, count, 1, &hostilities));
            let scorer = Scorer::new(if signed { Rank::Value } else { Rank::Magnitude }, top);
            let scorer = match (tiled, rig.is_gpu()) {
                (true, _) => scorer.tile(9, 700),
                (false, true) => scorer.tile(64, 5000),
                (false, false) => scorer,
            };
            let plain = if rig.is_gpu() { rig.engine() } else { &Engine::reference() };
            let [got, want] = [(rig.engine(), true), (plain, false)].map(|(engine, screen)| {
                let builder = Dictionary::builder(Matrix::new(&atoms, width)?).screen(screen);
                let mut dictionary = with_codes(builder.cosine(seed % 7 == 0).build(engine)?)?;
                dictionary.set_bias(bias.as_deref())?;
                let mask =
                    Vec::from_iter((0..count as u64).map(|atom| seed >> (atom % 61) & 3 == 0));
                dictionary.set_mask((seed % 4 == 0).then_some(&mask))?;
                scorer.search(&dictionary, Matrix::new(&rows, width)?)
            });
            let (got, want) = (got?, want?);
            assert_eq!(got.route().backend, rig.kind);
            assert_same_shortlists(&got, &want);
            tally.add(&got);
            Ok(())
        },
    );
    tally.require(if rig.is_gpu() { 10 } else { 4 }, true);
    // A broken bound would have changed no bit either, but turned the screen off.
    let check = Check::built_in().into_iter().find(|check| check.name().contains("many rows"));
    let note = check.unwrap().run(rig.engine())?.note.unwrap();
    assert!(!note.contains("tensor cores"), "{note}");
    Ok(())
}

/// Quantisation errors that all point along the row meet the bound, where random ones do not.
fn errors_aligned_with_the_row_lose_nothing(rig: &Rig) -> Result<()> {
    for (step, rows) in [(1.0 / 127.0, 1), (1.0 / 127.0, 8), (1.0 / 4064.0, 8)] {
        let atom =
            |first: f32, rest: f32| [vec![1.0, first * step], vec![rest * step; 62]].concat();
        // The winner's codes all round down, and its rivals' all round up, to a larger sum.
        let atoms = [vec![atom(49.51, 49.51); 5], bystanders(64), vec![atom(51.49, 49.49)]];
        let dictionary = coded(rig, &atoms.concat().concat(), 64)?;
        let rows = [vec![0.0], vec![1.0; 63]].concat().repeat(rows);
        for scorer in at_each_resolution(Scorer::by_value(1)) {
            let found = search_in(rig, scorer, &dictionary, &rows)?;
            assert!(found.atoms().iter().all(|&atom| atom == 1105));
            assert!(found.statistics().screened_scores > 1000);
        }
    }
    Ok(())
}

/// 1,100 short atoms that share no axis, so that the others are quantised as they are.
fn bystanders(width: usize) -> Vec<Vec<f32>> {
    let one = |atom| Vec::from_iter((0..width).map(|at| f32::from(at == atom % width) / 1024.0));
    (0..1100).map(one).collect()
}

/// So many rivals round up that the floor is raised above all their true scores, and the winner's bound.
fn a_hope_that_fails_loses_nothing(rig: &Rig) -> Result<()> {
    let signed = |values: Vec<f32>| {
        Vec::from_iter(values.iter().zip([1.0, -1.0].iter().cycle()).map(|(x, sign)| x * sign))
    };
    let atom = |first: f32, rest: f32| signed([vec![127.0, first], vec![rest; 574]].concat());
    let atoms = [vec![atom(49.51, 49.51); 100], bystanders(576), vec![atom(70.49, 49.49)]];
    let dictionary = coded(rig, &atoms.concat().concat(), 576)?;
    let rows = signed([vec![0.0], vec![1.0; 575]].concat()).repeat(8);
    let found = search_in(rig, Scorer::by_value(1).tile(8, 2000), &dictionary, &rows)?;
    assert_eq!((found.atoms(), found.statistics().certified_rows), (&[1200; 8][..], 8));
    Ok(())
}

/// As a network's activations are: a few columns are far larger than the rest, in every vector.
fn activations(seed: u64, count: usize, width: usize) -> Vec<f32> {
    let mut values = Random::new(seed).normal(count * width);
    for vector in values.chunks_mut(width) {
        (vector[3], vector[9]) = (vector[3] / 64.0 + 60.0, vector[9] / 64.0 - 40.0);
    }
    values
}

fn an_axis_tames_columns_that_all_vectors_share(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (activations(0, 4000, 64), activations(1, 12, 64));
    let dictionary = coded(rig, &atoms, 64)?;
    for (scorer, count) in at_each_resolution(Scorer::by_value(5)).into_iter().zip([1, 12]) {
        let found = search_in(rig, scorer, &dictionary, &rows[..count * 64])?;
        let want = by_sorting(Rank::Value, 5, &atoms, &[], &rows[..count * 64], 64);
        assert_lists(&lists(&found), &want);
        let Statistics { certified_rows, rescored_atoms, .. } = found.statistics();
        assert!(certified_rows == count as u64 && rescored_atoms <= 16 * certified_rows);
    }
    Ok(())
}

/// The atoms are in tight clusters, so that bytes leave many and the fine codes few.
fn bytes_give_way_where_they_leave_too_many(rig: &Rig) -> Result<()> {
    // Without the clusters they are chosen just as they are when a tile insists on them.
    let (atoms, rows) = (Random::new(0).normal(32_000 * 32), Random::new(1).normal(40 * 32));
    let dictionary = coded(rig, &atoms, 32)?;
    let [chosen, insisted] = at_each_resolution(Scorer::by_value(8)).map(|scorer| {
        crate::rig::with_threads(1, || {
            search_in(rig, scorer, &dictionary, &rows).map(|it| it.statistics())
        })
    });
    assert_eq!(chosen?.rescored_atoms, insisted?.rescored_atoms);

    let (mut atoms, centres) = (Random::new(0).normal(32_000 * 32), Random::new(1).normal(80 * 32));
    atoms.iter_mut().zip(centres.iter().cycle()).for_each(|(x, centre)| *x = centre + *x / 200.0);
    let (dictionary, rows) = (coded(rig, &atoms, 32)?, &centres[..8 * 32]);
    let found = search_in(rig, Scorer::by_value(2), &dictionary, rows)?;
    assert_lists(&lists(&found), &by_sorting(Rank::Value, 2, &atoms, &[], rows, 32));
    let Statistics { certified_rows, rescored_atoms, .. } = found.statistics();
    assert!(certified_rows == 8 && rescored_atoms < 8 * 40, "{:?}", found.statistics());
    Ok(())
}

fn a_filter_does_not_choose_the_centre(rig: &Rig) -> Result<()> {
    let mut atoms = Random::new(0).normal(2000 * 16);
    atoms[1200 * 16..].iter_mut().for_each(|x| *x += 3000.0);
    let allowed = Vec::from_iter(1200..2000);
    let [first, second] = [Filter::new(), Filter::new().allow(&allowed)].map(|filter| {
        let builder = Dictionary::builder(Matrix::new(&atoms, 16)?).metric(Metric::Distance);
        let dictionary = builder.build(rig.engine())?;
        search_in(rig, Scorer::by_distance(2), &*dictionary.filtered(filter)?, &atoms[..200 * 16])?;
        assert!(dictionary.bytes() > 4 * atoms.len() as u64);
        dictionary.to_bytes().wait()
    });
    assert!(first? == second?);
    Ok(())
}

fn duplicates_hand_the_assignment_to_the_codes(rig: &Rig) -> Result<()> {
    let (atoms, rows) =
        (Random::new(0).normal(600 * 16).repeat(2), Random::new(1).normal(200 * 16));
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&atoms, 16)?)?;
    let found = search_in(rig, Scorer::by_value(1), &dictionary, &rows)?;
    assert_lists(&lists(&found), &by_sorting(Rank::Value, 1, &atoms, &[], &rows, 16));
    assert_eq!(found.statistics().certified_rows, 200);
    Ok(())
}

/// Many rows' best among few atoms have a kernel of their own.
fn hostile_inputs_change_no_assignment(rig: &Rig) -> Result<()> {
    let sizes = (128..200_usize, 1..70_usize, 1..40_usize);
    let precisions = prop::sample::select(super::PRECISIONS.to_vec());
    let (cases, sure) = (Cell::new(0), Cell::new(0));
    rig.for_all(
        300,
        (sizes, precisions, hostilities(), any::<u64>()),
        |((rows, count, width), precision, hostilities, seed)| {
            let all = hostile(&mut Random::new(seed), count + rows, width, &hostilities);
            let atoms = rounded(&all[..count * width], precision);
            let rows = &all[count / 2 * width..][..rows * width];
            let mask = Vec::from_iter((0..count).map(|atom| seed >> (atom % 61) & 3 == 0));
            let [got, want] = [rig.engine(), &Engine::reference()].map(|engine| {
                let builder = Dictionary::builder(Matrix::new(&atoms, width)?).precision(precision);
                let mut dictionary =
                    builder.metric(super::METRICS[seed as usize % 5 % 3]).build(engine)?;
                dictionary.set_mask((seed % 3 == 0).then_some(&mask))?;
                dictionary.search(Matrix::new(rows, width)?, 1)
            });
            let (got, want) = (got?, want?);
            assert_same_shortlists(&got, &want);
            cases.set(cases.get() + 1);
            sure.set(sure.get() + u32::from(got.statistics().certified_rows > 100));
            Ok(())
        },
    );
    assert!(sure.get() > cases.get() / 3, "most rows were sure in only {sure:?} cases");
    Ok(())
}

fn ties_go_to_the_lower_atom_in_any_order_of_visits(rig: &Rig) -> Result<()> {
    // One row walks long runs, and meets later ties before the first.
    let mut atoms = vec![0.0; 40_000 * 16];
    atoms[4096 * 16..].iter_mut().step_by(16).for_each(|x| *x = 1.0);
    let found = search_in(rig, Scorer::by_value(20), &coded(rig, &atoms, 16)?, &[1.0; 16])?;
    assert_eq!(found.atoms(), Vec::from_iter(4096..4116));

    for (rows, count, width) in [(40, 3000, 2), (40, 3000, 16)] {
        let mut atoms = Random::new(0).integers(count * width, 1);
        atoms.chunks_mut(width).for_each(|atom| atom[2..].fill(0.0));
        let rows = Random::new(1).integers(rows * width, 2);
        let found = search_in(rig, Scorer::by_value(20), &coded(rig, &atoms, width)?, &rows)?;
        assert_lists(&lists(&found), &by_sorting(Rank::Value, 20, &atoms, &[], &rows, width));
    }
    Ok(())
}

fn the_longest_sums_do_not_overflow(rig: &Rig) -> Result<()> {
    // Most are of random signs, or an axis would leave nothing to sum.
    let (width, signs) = (8191, Random::new(0).normal(1024 * 8191));
    let atoms = Vec::from_iter(signs.iter().enumerate().map(|(at, sign)| match at / width {
        atom @ (1..7 | 1017..) => (atom as f32 - 700.0) / 64.0,
        _ => sign.signum() / 64.0,
    }));
    let dictionary = coded(rig, &atoms, width)?;
    for rows in [vec![1.0; width], vec![-3.0; 4 * width]] {
        for scorer in at_each_resolution(Scorer::by_value(2)) {
            let found = search_in(rig, scorer, &dictionary, &rows)?;
            assert_lists(&lists(&found), &by_sorting(Rank::Value, 2, &atoms, &[], &rows, width));
            assert!(found.statistics().screened_scores > 900);
        }
    }
    Ok(())
}

/// Ties, for only some rows or for most, hand those over to the plain kernel.
fn giving_up_midway_loses_nothing(rig: &Rig) -> Result<()> {
    let mut atoms = Random::new(0).normal(30_000 * 16);
    for atom in atoms[12_000 * 16..20_000 * 16].chunks_mut(16) {
        atom.fill(0.0);
        atom[0] = 1000.0;
    }
    for tied in [1, 7] {
        let mut rows = Random::new(1).normal(8 * 16);
        rows.chunks_mut(16)
            .enumerate()
            .for_each(|(index, row)| row[0] = if index < tied { 0.015 } else { -1.0 });
        let dictionary = Dictionary::new(rig.engine(), Matrix::new(&atoms, 16)?)?;
        let found = search_in(rig, Scorer::by_value(30).tile(8, 30_000), &dictionary, &rows)?;
        assert_lists(&lists(&found), &by_sorting(Rank::Value, 30, &atoms, &[], &rows, 16));
        let Statistics { certified_rows, screened_scores, .. } = found.statistics();
        assert_eq!(certified_rows, if tied == 1 { 7 } else { 0 });
        assert!((29_000 * certified_rows..=30_000 * certified_rows).contains(&screened_scores));
    }
    Ok(())
}

fn codes_are_made_and_mended_only_once_they_pay(rig: &Rig) -> Result<()> {
    let (mut atoms, row) = (Random::new(0).normal(4096 * 64), Random::new(1).normal(64));
    let mut dictionary = Dictionary::new(rig.engine(), Matrix::new(&atoms, 64)?)?;
    let plain_searches = |dictionary: &Dictionary, atoms: &[f32]| {
        for count in 0..20 {
            let found = search_in(rig, Scorer::by_value(3), dictionary, &row)?;
            assert_lists(&lists(&found), &by_sorting(Rank::Value, 3, atoms, &[], &row, 64));
            if found.statistics().certified_rows == 1 {
                return Result::<_>::Ok(count);
            }
        }
        panic!("it is never screened");
    };
    assert_eq!(dictionary.bytes(), 4096 * 256);
    assert_eq!(plain_searches(&dictionary, &atoms)?, 11);
    assert!(dictionary.bytes() > 4096 * 384);

    // A few changes are mended at once, wherever they are.
    for (atom, times) in [(7, 2.0), (4000, 3.0), (4096, 4.0)] {
        let winner = Vec::from_iter(row.iter().map(|x| times * x));
        match atom < 4096 {
            true => dictionary.update(atom, Matrix::new(&winner, 64)?)?,
            false => _ = dictionary.append(Matrix::new(&winner, 64)?)?,
        }
        atoms.splice(atom * 64..(atom * 64 + 64).min(atoms.len()), winner);
    }
    assert_eq!(plain_searches(&dictionary, &atoms)?, 0);

    atoms[..2048 * 64].copy_from_slice(&Random::new(2).normal(2048 * 64));
    dictionary.update(0, Matrix::new(&atoms[..2048 * 64], 64)?)?;
    assert_eq!(plain_searches(&dictionary, &atoms)?, 5);

    let (fresh, rows) = (Dictionary::new(rig.engine(), Matrix::new(&atoms, 64)?)?, row.repeat(200));
    assert_eq!(
        search_in(rig, Scorer::by_value(3), &fresh, &rows)?.statistics().certified_rows,
        200
    );
    Ok(())
}

fn the_copy_is_half_the_atoms_and_can_be_refused(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (Random::new(0).normal(4096 * 64), Random::new(1).normal(20 * 64));
    let [with, without] = [true, false].map(|screen| {
        Dictionary::builder(Matrix::new(&atoms, 64)?).screen(screen).build(rig.engine())
    });
    let (with, without) = (with_codes(with?)?, with_codes(without?)?);
    assert_eq!((without.bytes(), with.bytes()), (4096 * 256, 4096 * (256 + 128 + 16)));

    let (with, without) = (
        search_in(rig, Scorer::by_value(8), &with, &rows)?,
        search_in(rig, Scorer::by_value(8), &without, &rows)?,
    );
    assert_lists(&lists(&with), &lists(&without));
    assert!(
        with.statistics().screened_scores > 20 * 4000 && without.statistics().screened_scores == 0
    );
    let Statistics { scores, screened_scores, certified_rows, rescored_atoms, .. } =
        with.statistics();
    assert_eq!((certified_rows, screened_scores + rescored_atoms), (20, scores));
    assert_eq!((without.statistics().certified_rows, without.statistics().rescored_atoms), (0, 0));
    Ok(())
}

/// The same for the row's errors: the atoms here have exact codes.
fn errors_of_the_row_lose_nothing(rig: &Rig) -> Result<()> {
    let atom = |low: f32, high: f32| [vec![0.0; 8], vec![low; 31], vec![high; 31]].concat();
    let atoms = [vec![atom(0.0, 1.0); 5], bystanders(70), vec![atom(1.0, 0.0)]].concat();
    let dictionary = coded(rig, &atoms.concat(), 70)?;
    // Each kernel's largest code.
    for largest in [28_000.0, 127.0, 126.0] {
        let codes =
            [vec![largest], vec![0.0; 7], vec![9.49; 31], vec![8.51], vec![9.51; 30]].concat();
        for (scorer, rows) in
            at_each_resolution(Scorer::by_value(1)).iter().flat_map(|&it| [(it, 1), (it, 8)])
        {
            let found = search_in(rig, scorer, &dictionary, &codes.repeat(rows))?;
            assert!(found.atoms().iter().all(|&atom| atom == 1105));
            assert!(found.statistics().screened_scores > 1000);
        }
    }
    Ok(())
}

fn a_tensor_that_stays_put_comes_to_be_screened(rig: &Rig) -> Result<()> {
    let params = wgfuse::Params::builder().add("atoms", [2000, 16]).build(rig.engine())?;
    let (atoms, mut random) = (params.weights("atoms")?, Random::new(0));
    let dictionary = Dictionary::over(&atoms).build(rig.engine())?;
    for _ in 0..2 {
        atoms.write(&random.normal(2000 * 16))?;
        for screened in [false, true, true] {
            let found = search_in(rig, Scorer::by_value(1), &dictionary, &random.normal(100 * 16))?;
            assert_eq!(found.statistics().screened_scores > 0, screened);
        }
    }
    Ok(())
}
