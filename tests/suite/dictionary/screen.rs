//! A screen must never change a bit. `device_screens.rs` has more for GPUs.

use std::cell::Cell;

use proptest::prelude::*;
use wgfuse::{
    BackendKind, Dictionary, Engine, Filter, Matrix, Metric, Precision, Rank, Result, Scorer,
    Statistics,
    check::{Check, Random},
};

use super::{
    assert_lists, assert_same_shortlists, by_sorting,
    hostile::{hostile, hostilities},
    lists, rounded, search_in,
};
use crate::rig::Rig;

suite! {
    Screens: [hostile_inputs_change_no_bit, nor_do_they_in_halves_by_distance_or_past_thresholds,],
    CpuKernels: [
        errors_aligned_with_the_row_lose_nothing,
        errors_of_the_row_lose_nothing,
        a_tensor_that_stays_put_comes_to_be_screened,
        the_longest_sums_do_not_overflow,
        giving_up_midway_loses_nothing,
        the_copy_is_half_the_atoms_and_can_be_refused,
    ],
}

fn nor_do_they_in_halves_by_distance_or_past_thresholds(rig: &Rig) -> Result<()> {
    let sizes = (prop_oneof![1..4_usize, 4..20_usize], 1024..2200_usize, 16..50_usize, 1..32_usize);
    let ranks = [Rank::Value, Rank::Magnitude, Rank::Distance, Rank::Distance].to_vec();
    let kinds =
        (prop::sample::select(ranks), prop::sample::select(super::PRECISIONS.to_vec()), 0..3);
    let (cases, screened) = (Cell::new(0), Cell::new(0));
    rig.for_all(
        160,
        (sizes, kinds, hostilities(), any::<u64>()),
        |((rows, count, width, top), (rank, precision, thresholds), hostilities, seed)| {
            let rows = if rig.kind == BackendKind::Wgpu { 1 + rows % 8 } else { rows };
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
            let scorer = if rig.is_gpu() { scorer.tile(64, 5000) } else { scorer };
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
            let dictionary = builder.precision(precision).build(rig.engine())?;
            let got = search_in(rig, scorer, &*dictionary.filtered(filter)?, rows)?;
            assert_same_shortlists(&got, &scorer.search(&*plain.filtered(filter)?, rows_matrix)?);
            let Statistics { scores, screened_scores, .. } = got.statistics();
            cases.set(cases.get() + 1);
            screened.set(screened.get() + u32::from(2 * screened_scores > scores));
            Ok(())
        },
    );
    let least = if rig.is_gpu() { 0 } else { cases.get() / 3 };
    assert!(screened.get() > least, "the screen did most of the work in only {screened:?} cases");
    Ok(())
}

/// The CPU must give the reference's bits, and a GPU those that it gives with no screen.
fn hostile_inputs_change_no_bit(rig: &Rig) -> Result<()> {
    // Only the longer walks hand over to the plain kernel midway.
    let counts = prop_oneof![30 => 1024..2600_usize, 1 => 12_000..20_000_usize];
    let rows = prop_oneof![4 => 1..4_usize, 4 => 4..20_usize, 1 => 20..60_usize];
    let sizes = (rows, counts, 16..80_usize, 1..32_usize);
    let data = (hostilities(), hostilities(), prop::option::of(hostilities()));
    let (cases, screened) = (Cell::new(0), Cell::new(0));
    rig.for_all(
        400,
        (sizes, data, any::<(bool, bool, u64)>()),
        |((rows, count, width, top), data, (signed, tiled, seed))| {
            // Only CUDA screens more than a few rows.
            let rows = if rig.kind == BackendKind::Wgpu { 1 + rows % 8 } else { rows };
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
                let mut dictionary = builder.cosine(seed % 7 == 0).build(engine)?;
                dictionary.set_bias(bias.as_deref())?;
                let mask =
                    Vec::from_iter((0..count as u64).map(|atom| seed >> (atom % 61) & 3 == 0));
                dictionary.set_mask((seed % 4 == 0).then_some(&mask))?;
                scorer.search(&dictionary, Matrix::new(&rows, width)?)
            });
            let (got, want) = (got?, want?);
            assert_eq!(got.route().backend, rig.kind);
            assert_same_shortlists(&got, &want);
            let Statistics { scores, screened_scores, .. } = got.statistics();
            cases.set(cases.get() + 1);
            screened.set(screened.get() + u32::from(2 * screened_scores > scores));
            Ok(())
        },
    );
    let least = cases.get() / if rig.is_gpu() { 10 } else { 4 };
    assert!(screened.get() > least, "the screen did most of the work in only {screened:?} cases");
    // A broken bound would have changed no bit either, but turned the screen off.
    let check = Check::built_in().into_iter().find(|check| check.name().contains("many rows"));
    let note = check.unwrap().run(rig.engine())?.note.unwrap();
    assert!(!note.contains("tensor cores"), "{note}");
    Ok(())
}

/// Quantisation errors that all point along the row meet the bound, where random ones do not.
fn errors_aligned_with_the_row_lose_nothing(rig: &Rig) -> Result<()> {
    for (step, rows) in [(1.0 / 127.0, 1), (1.0 / 4064.0, 8)] {
        let atom =
            |first: f32, rest: f32| [vec![1.0, first * step], vec![rest * step; 62]].concat();
        // The winner's codes all round down, and its rivals' all round up, to a larger sum.
        let atoms =
            [vec![atom(49.51, 49.51); 5], vec![atom(0.0, 0.0); 1100], vec![atom(51.49, 49.49)]]
                .concat()
                .concat();
        let rows = [vec![0.0], vec![1.0; 63]].concat().repeat(rows);
        let found = search_in(
            rig,
            Scorer::by_value(1),
            &Dictionary::new(rig.engine(), Matrix::new(&atoms, 64)?)?,
            &rows,
        )?;
        assert!(
            found.atoms().iter().all(|&atom| atom == 1105)
                && found.statistics().screened_scores > 1000
        );
    }
    Ok(())
}

fn the_longest_sums_do_not_overflow(rig: &Rig) -> Result<()> {
    let width = 8191;
    let atoms: Vec<_> =
        (0..1024).flat_map(|atom| vec![(atom as f32 - 700.0) / 64.0; width]).collect();
    for rows in [vec![1.0; width], vec![-3.0; 4 * width]] {
        let found = search_in(
            rig,
            Scorer::by_value(2),
            &Dictionary::new(rig.engine(), Matrix::new(&atoms, width)?)?,
            &rows,
        )?;
        assert_lists(&lists(&found), &by_sorting(Rank::Value, 2, &atoms, &[], &rows, width));
        assert!(found.statistics().screened_scores > 900);
    }
    Ok(())
}

/// Ties that begin late, and for only some rows or for most, hand over to the plain kernel midway.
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
        assert!(
            (80_000..232_000).contains(&found.statistics().screened_scores),
            "{:?}",
            found.statistics()
        );
        assert_eq!(found.statistics().certified_rows, if tied == 1 { 7 } else { 0 });
    }
    Ok(())
}

fn the_copy_is_half_the_atoms_and_can_be_refused(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (Random::new(0).normal(4096 * 64), Random::new(1).normal(20 * 64));
    let [with, without] = [true, false].map(|screen| {
        Dictionary::builder(Matrix::new(&atoms, 64)?).screen(screen).build(rig.engine())
    });
    let (with, without) = (with?, without?);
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
    let atom = |low: f32, high: f32| [vec![0.0], vec![low; 31], vec![high; 31]].concat();
    let atoms =
        [vec![atom(0.0, 1.0); 5], vec![atom(0.0, 0.0); 1100], vec![atom(1.0, 0.0)]].concat();
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&atoms.concat(), 63)?)?;
    let codes = [vec![28_000.0], vec![49.49; 31], vec![48.51], vec![49.51; 30]].concat();
    for rows in [1, 8] {
        let found = search_in(rig, Scorer::by_value(1), &dictionary, &codes.repeat(rows))?;
        assert!(found.atoms().iter().all(|&atom| atom == 1105));
        assert!(found.statistics().screened_scores > 1000);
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
