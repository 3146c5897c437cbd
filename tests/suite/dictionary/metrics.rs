//! The cosine, distances, and atoms in half precision.

use wgfuse::{
    BackendKind, Dictionary, Engine, Filter, Matrix, Metric, Precision, Result, Scorer, Tensor,
    check::Random,
    half::{bf16, f16},
};

use super::{
    METRICS, PRECISIONS, assert_lists, assert_same_shortlists, best_by, lists, rounded, search_in,
};
use crate::rig::{Rig, assert_close};

suite! {
    Kernels: [
        no_cosine_is_above_one,
        cosines_are_clamped_before_the_bias_and_the_ranking,
        distances_do_not_cancel_far_from_the_origin,
        distances_of_integers_are_exact_and_ties_go_to_the_lower_atom,
        an_infinite_distance_is_last_and_nan_is_never_chosen,
        a_tensor_can_be_searched_by_distance,
        halves_score_as_their_values_do_in_f32,
        every_half_is_widened_exactly,
        halves_take_half_the_memory,
        a_short_atom_keeps_its_direction_in_halves,
        settings_that_contradict_each_other_are_refused,
    ],
    CpuKernels: [the_screen_follows_atoms_far_from_the_origin,],
}

fn of(rig: &Rig, metric: Metric, atoms: &[f32], width: usize) -> Result<Dictionary> {
    Dictionary::builder(Matrix::new(atoms, width)?).metric(metric).build(rig.engine())
}

fn a_short_atom_keeps_its_direction_in_halves(rig: &Rig) -> Result<()> {
    for precision in [Precision::F16, Precision::Bf16] {
        for size in [1e-4, 1e-7, 1e-9, 1e-30, 1e-41] {
            let builder = Dictionary::builder(Matrix::new(&[0.0, 1.0, 0.0, 0.0], 2)?).cosine(true);
            let mut dictionary = builder.precision(precision).build(rig.engine())?;
            dictionary.append(Matrix::new(&[3.0 * size, 4.0 * size], 2)?)?;
            dictionary.update(1, Matrix::new(&[size, 0.0], 2)?)?;
            let found = search_in(rig, Scorer::by_value(3), &dictionary, &[3.0, 4.0])?;
            assert_eq!(found.atoms(), [2, 0, 1], "{size} in {precision}");
            assert_close(found.scores(), &[1.0, 0.8, 0.6], 1e-5);
        }
    }
    Ok(())
}

fn no_cosine_is_above_one(rig: &Rig) -> Result<()> {
    let mut atoms = Random::new(0).integers(600, 9);
    atoms[..2].copy_from_slice(&[2.0, 3.0]);
    for precision in PRECISIONS {
        let builder =
            Dictionary::builder(Matrix::new(&atoms, 2)?).cosine(true).precision(precision);
        let found = search_in(rig, Scorer::by_magnitude(3), &builder.build(rig.engine())?, &atoms)?;
        assert!(found.scores().iter().all(|score| score.abs() <= 1.0));
        assert_close(&[found.scores()[0].abs()], &[1.0], 1e-6);
    }
    Ok(())
}

/// Unclamped, the second atom would score 1.0000001 on the host.
fn cosines_are_clamped_before_the_bias_and_the_ranking(rig: &Rig) -> Result<()> {
    let mut dictionary = of(rig, Metric::Cosine, &[0.0, 0.0, 2.0, 3.0, f32::NAN, 1.0], 2)?;
    dictionary.set_bias(Some(&[0.0, -1.0, 9.0]))?;
    let found = lists(&search_in(rig, Scorer::by_value(3), &dictionary, &[2.0, 3.0])?);
    let [(0, 0.0), (1, score)] = found[0][..] else { panic!("{found:?}") };
    assert!(score == 0.0 || (rig.is_gpu() && (-1e-6..0.0).contains(&score)), "{score}");
    Ok(())
}

fn far_away(count: usize) -> Vec<f32> {
    Vec::from_iter(Random::new(0).normal(count * 32).iter().map(|x| x + 1000.0))
}

fn distances_do_not_cancel_far_from_the_origin(rig: &Rig) -> Result<()> {
    let atoms = far_away(2000);
    // The emulator and the software adapter are slow.
    let rows = if rig.is_gpu() { &atoms[..200 * 32] } else { &atoms };
    let found =
        search_in(rig, Scorer::by_distance(5), &of(rig, Metric::Distance, &atoms, 32)?, rows)?;
    for (row, (values, (numbers, scores))) in rows.chunks(32).zip(found.iter()).enumerate() {
        let square = |(&x, &d): (&f32, &f32)| (f64::from(x) - f64::from(d)).powi(2);
        let distances =
            atoms.chunks(32).map(|atom| values.iter().zip(atom).map(square).sum::<f64>());
        let mut nearest = Vec::from_iter((0_u32..).zip(distances));
        nearest.select_nth_unstable_by(5, |a, b| a.1.total_cmp(&b.1));
        nearest.truncate(5);
        nearest.sort_by(|a, b| a.1.total_cmp(&b.1));
        assert_eq!((numbers[0], scores[0].to_bits()), (row as u32, 0));
        assert_eq!(numbers, Vec::from_iter(nearest.iter().map(|it| it.0)));
        assert_close(scores, &Vec::from_iter(nearest.iter().map(|it| it.1 as f32)), 2e-6);
    }
    Ok(())
}

/// They start near the origin, and move away a little at each opening of their file.
fn the_screen_follows_atoms_far_from_the_origin(rig: &Rig) -> Result<()> {
    let atoms = far_away(8000);
    let mut grown = of(rig, Metric::Distance, &Random::new(1).normal(1024 * 32), 32)?;
    for more in atoms.chunks(500 * 32) {
        grown.append(Matrix::new(more, 32)?)?;
        grown = Dictionary::from_bytes(rig.engine(), &grown.to_bytes().wait()?)?;
    }
    for dictionary in [super::with_codes(of(rig, Metric::Distance, &atoms, 32)?)?, grown] {
        let done =
            search_in(rig, Scorer::by_distance(5), &dictionary, &atoms[..20 * 32])?.statistics();
        assert!(done.certified_rows == 20 && done.rescored_atoms < 20 * 50, "{done:?}");
    }
    Ok(())
}

fn distances_of_integers_are_exact_and_ties_go_to_the_lower_atom(rig: &Rig) -> Result<()> {
    for (rows, count, width, top) in
        [(1, 1100, 17, 9), (5, 300, 3, 300), (20, 70, 64, 4), (70, 257, 1, 13)]
    {
        let (atoms, rows) =
            (Random::new(0).integers(count * width, 2), Random::new(1).integers(rows * width, 2));
        let nearest = |row: &[f32]| {
            let distance =
                |atom: &[f32]| row.iter().zip(atom).map(|(x, d)| (x - d).powi(2)).sum::<f32>();
            let mut all = Vec::from_iter((0..).zip(atoms.chunks(width).map(distance)));
            all.sort_by(|a, b| a.1.total_cmp(&b.1));
            all[..top].to_vec()
        };
        let found = search_in(
            rig,
            Scorer::by_distance(top),
            &of(rig, Metric::Distance, &atoms, width)?,
            &rows,
        )?;
        assert_lists(&lists(&found), &rows.chunks(width).map(nearest).collect());
        assert!(found.scores().iter().all(|score| score.is_sign_positive()));
    }
    Ok(())
}

fn an_infinite_distance_is_last_and_nan_is_never_chosen(rig: &Rig) -> Result<()> {
    let dictionary = of(rig, Metric::Distance, &[f32::INFINITY, f32::NAN, 3.0, 3e38], 1)?;
    let found = search_in(rig, Scorer::by_distance(4), &dictionary, &[1.0])?;
    assert_eq!(lists(&found), [[(2, 4.0), (0, f32::INFINITY), (3, f32::INFINITY)]]);
    let finite = dictionary.filtered(Filter::new().threshold(f32::INFINITY))?;
    assert_eq!(lists(&search_in(rig, Scorer::by_distance(4), &finite, &[1.0])?), [[(2, 4.0)]]);
    Ok(())
}

fn a_tensor_can_be_searched_by_distance(rig: &Rig) -> Result<()> {
    let tensor = Tensor::zeros(rig.engine(), "atoms", [3, 1])?;
    let mut dictionary = Dictionary::over(&tensor).metric(Metric::Distance).build(rig.engine())?;
    tensor.write(&[5.0, 1.0, 2.5])?;
    dictionary.remove(&[1])?;
    assert_eq!(
        lists(&search_in(rig, Scorer::by_distance(2), &dictionary, &[2.0])?),
        [[(2, 0.25), (0, 9.0)]]
    );
    assert_fails!(dictionary.append(Matrix::new(&[1.0], 1)?), Unsupported, "cannot grow");
    assert_fails!(dictionary.compact(), Unsupported, "cannot be compacted");
    Ok(())
}

fn halves_score_as_their_values_do_in_f32(rig: &Rig) -> Result<()> {
    for (rows, count, width) in
        [(1, 300, 1), (3, 1100, 18), (9, 130, 7), (40, 200, 36), (130, 70, 21)]
    {
        let (atoms, rows) =
            (Random::new(0).normal(count * width), Random::new(1).normal(rows * width));
        for (metric, precision) in
            METRICS.into_iter().flat_map(|m| [(m, Precision::F16), (m, Precision::Bf16)])
        {
            let builder = Dictionary::builder(Matrix::new(&atoms, width)?).metric(metric);
            let halves = builder.precision(precision).build(rig.engine())?;
            assert_eq!((halves.precision(), halves.metric()), (precision, metric));
            let widened = rounded(&atoms, precision);
            let builder = Dictionary::builder(Matrix::new(&widened, width)?).metric(metric);
            let want = best_by(metric, count)
                .search(&builder.build(&Engine::reference())?, Matrix::new(&rows, width)?)?;
            let got = search_in(rig, best_by(metric, 6), &halves, &rows)?;
            for (row, (numbers, scores)) in got.iter().enumerate() {
                let all = Vec::from_iter(want.row(row));
                let own = Vec::from_iter(
                    numbers.iter().map(|atom| all.iter().find(|it| it.0 == *atom).unwrap().1),
                );
                rig.assert_agrees(scores, &own);
                rig.assert_agrees(scores, &want.get(row).unwrap().1[..6]);
            }
        }
    }
    Ok(())
}

/// Subnormal f16 numbers are normal in f32, so no device may flush them.
fn every_half_is_widened_exactly(rig: &Rig) -> Result<()> {
    let bits = || {
        (0..=u16::MAX).step_by(if rig.is_gpu() { 31 } else { 1 }).chain([0x7c00, 0xfc00, 0x7f80, 1])
    };
    let f16s = Vec::from_iter(bits().map(f16::from_bits));
    let bf16s = Vec::from_iter(bits().map(bf16::from_bits).filter(|x| !x.to_f32().is_subnormal()));
    for atoms in [Matrix::new(&f16s, 1)?, Matrix::new(&bf16s, 1)?] {
        let scorer = Scorer::by_value(atoms.rows());
        let halves = Dictionary::builder(atoms).precision(atoms.precision()).build(rig.engine())?;
        let want = scorer.search_row(&Dictionary::new(&Engine::reference(), atoms)?, &[1.0])?;
        assert_same_shortlists(&search_in(rig, scorer, &halves, &[1.0])?, &want);
    }
    Ok(())
}

fn halves_take_half_the_memory(rig: &Rig) -> Result<()> {
    let values = vec![f16::ONE; 1024 * 384];
    let (atoms, bytes) = (Matrix::new(&values, 384)?, size_of_val(&*values) as u64);
    assert!(Dictionary::new(rig.engine(), atoms)?.bytes() >= 2 * bytes);
    for metric in METRICS {
        let builder = Dictionary::builder(atoms).precision(Precision::F16).metric(metric);
        assert!(builder.clone().screen(false).build(rig.engine())?.bytes() <= bytes * 105 / 100);
        let least = if rig.kind == BackendKind::Cpu { 2 * bytes } else { bytes };
        assert!(
            (least..=bytes * 21 / 10)
                .contains(&super::with_codes(builder.build(rig.engine())?)?.bytes())
        );
    }
    Ok(())
}

fn settings_that_contradict_each_other_are_refused(rig: &Rig) -> Result<()> {
    let (engine, atoms) = (rig.engine(), Matrix::new(&[1.0, 65_519.0], 1)?);
    let builder = || Dictionary::builder(atoms);
    let mut distances =
        builder().metric(Metric::Distance).precision(Precision::F16).build(engine)?;
    assert_fails!(Scorer::by_value(1).search(&distances, atoms), Setting, "must be distance");
    assert_fails!(
        Scorer::by_distance(1).search(&builder().build(engine)?, atoms),
        Setting,
        "metric is dot"
    );
    assert_fails!(distances.set_bias(Some(&[0.0; 2])), Setting, "bias");
    assert_fails!(
        builder().metric(Metric::Distance).bias(&[0.0; 2]).build(engine),
        Setting,
        "bias"
    );
    assert_fails!(builder().precision(Precision::Int8).build(engine), Setting, "f32, f16 or bf16");
    let tensor = Tensor::zeros(engine, "atoms", [2, 2])?;
    assert_fails!(
        Dictionary::over(&tensor).precision(Precision::F16).build(engine),
        Setting,
        "tensor"
    );

    let huge = Matrix::new(&[2.0, -65_520.0], 1)?;
    assert_fails!(
        Dictionary::builder(huge).precision(Precision::F16).build(engine),
        Limit,
        "row 1"
    );
    assert_fails!(distances.append(huge), Limit, "too large for f16");
    assert_fails!(distances.update(0, huge), Limit, "too large for f16");
    let found = search_in(rig, Scorer::by_distance(9), &distances, &[65_504.0])?;
    assert_eq!((found.atoms(), found.scores()[0]), (&[1, 0][..], 0.0));
    Ok(())
}
