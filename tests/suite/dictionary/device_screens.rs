//! The screens of a GPU: bytes for a few rows; and for many, packed bytes on wgpu and halves on CUDA.

use wgfuse::{
    BackendKind, Dictionary, DictionaryBuilder, Matrix, Metric, Optimizer, ProductKernel, Result,
    Scorer, Sgd, ShortlistBuffers, Statistics, Tensor, check::Random,
};

use super::{METRICS, assert_same_shortlists, best_by, search_in};
use crate::{gpu, rig::Rig};

suite! {
    Gpu: [
        the_bytes_rule_out_nearly_all_and_say_so,
        errors_of_the_bytes_that_point_along_the_row_lose_nothing,
        the_bytes_recover_from_a_masked_start,
        an_update_reaches_every_copy,
    ],
    Wgpu: [
        a_recorded_search_needs_no_other_encoder_and_sees_later_updates,
        the_packed_bytes_certify_every_row_by_every_metric,
        errors_of_the_packed_bytes_that_point_one_way_lose_nothing,
        only_the_rows_with_many_ties_are_retried,
        a_tensors_copy_follows_its_values,
    ],
    RoomyWgpu: [the_packed_screen_is_chosen_where_it_pays,],
    Cuda: [
        the_halves_certify_every_row_and_say_so,
        errors_of_the_halves_that_point_one_way_lose_nothing,
        only_the_rows_with_many_ties_are_scored_again,
        a_tensors_copy_follows_its_values,
    ],
}

/// The statistics of a search that gives what it does with no screen.
#[track_caller]
fn compare(
    rig: &Rig,
    scorer: Scorer,
    atoms: DictionaryBuilder<'_>,
    rows: &[f32],
) -> Result<(Statistics, Vec<u32>)> {
    let [got, want] = [true, false].map(|screen| {
        search_in(rig, scorer, &atoms.clone().screen(screen).build(rig.engine())?, rows)
    });
    let (got, want) = (got?, want?);
    assert_same_shortlists(&got, &want);
    assert_eq!((want.statistics().certified_rows, want.statistics().rescored_atoms), (0, 0));
    Ok((got.statistics(), got.atoms().to_vec()))
}

/// With a tile of its own, a search is screened however small it is.
fn best(top: usize) -> Scorer {
    Scorer::by_value(top).tile(200, 100_000)
}

fn the_bytes_rule_out_nearly_all_and_say_so(rig: &Rig) -> Result<()> {
    for (rows, width) in [(1, 48), (4, 17), (7, 132)] {
        let atoms = Random::new(0).normal(6000 * width);
        let builder = Dictionary::builder(Matrix::new(&atoms, width)?);
        let (done, _) = compare(rig, best(3), builder, &Random::new(1).normal(rows * width))?;
        let seen = done.screened_scores + done.rescored_atoms;
        assert!(done.certified_rows == rows as u64 && seen > done.scores * 9 / 10, "{done:?}");
        assert!((1..seen / 25).contains(&done.rescored_atoms), "{done:?}");
    }
    Ok(())
}

/// The winner's codes all round down, to a sum well below the floor that its rivals have set.
fn errors_of_the_bytes_that_point_along_the_row_lose_nothing(rig: &Rig) -> Result<()> {
    let atom = |code: f32| [vec![127.0], vec![code; 63]].concat();
    let atoms = [vec![atom(49.48)], vec![atom(0.0); 1100], vec![atom(49.49)]].concat().concat();
    let row = [vec![0.0], vec![1.0; 63]].concat();
    let (done, found) = compare(rig, best(1), Dictionary::builder(Matrix::new(&atoms, 64)?), &row)?;
    assert_eq!((found, done.rescored_atoms), (vec![1101], 1));
    Ok(())
}

/// A first tile that gives no floor must not let all the rest through.
fn the_bytes_recover_from_a_masked_start(rig: &Rig) -> Result<()> {
    let (atoms, masked) =
        (Random::new(0).normal(40_000 * 16), [[true; 1000].to_vec(), vec![false; 39_000]]);
    let masked = masked.concat();
    let builder = Dictionary::builder(Matrix::new(&atoms, 16)?).mask(&masked);
    let (done, _) = compare(rig, best(1), builder, &[1.0; 16])?;
    assert!(done.screened_scores > 24_000, "{done:?}");
    Ok(())
}

fn an_update_reaches_every_copy(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (Random::new(0).normal(2000 * 32), Random::new(1).normal(12 * 32));
    let mut dictionary = Dictionary::new(rig.engine(), Matrix::new(&atoms, 32)?)?;
    let search =
        |dictionary: &_, count: usize| search_in(rig, best(1), dictionary, &rows[..count * 32]);
    assert_eq!(dictionary.bytes(), 2000 * 128);
    [2, 12].into_iter().try_for_each(|count| search(&dictionary, count).map(drop))?;
    let halves = if rig.kind == BackendKind::Cuda { 64 + 16 } else { 0 };
    assert_eq!(dictionary.bytes(), 2000 * (128 + 32 + 16 + halves));

    let winners = Vec::from_iter(rows.iter().map(|x| 9.0 * x));
    dictionary.update(1501, Matrix::new(&winners, 32)?)?;
    for count in [2, 12] {
        let found = search(&dictionary, count)?;
        assert_eq!(found.atoms(), Vec::from_iter(1501..1501 + count as u32));
        assert_eq!(found.statistics().certified_rows, count as u64);
    }
    Ok(())
}

fn a_recorded_search_needs_no_other_encoder_and_sees_later_updates(rig: &Rig) -> Result<()> {
    [1, 9].into_iter().try_for_each(|rows| record_and_update(rig, rows))
}

fn record_and_update(rig: &Rig, count: usize) -> Result<()> {
    let (engine, values) = (rig.engine(), Random::new(0).normal(2000 * 16));
    let mut dictionary = Dictionary::new(engine, Matrix::new(&values, 16)?)?;
    let rows = Tensor::zeros(engine, "rows", [count, 16])?;
    rows.write(&vec![1.0; count * 16])?;
    let [atoms, scores, counts] = [2, 2, 1].map(|len| gpu::buffer(engine, &vec![0.0; count * len]));
    let results = ShortlistBuffers::new(&atoms, &scores, &counts);

    dictionary.update(1700, Matrix::new(&[8.0; 16], 16)?)?;
    let mut encoders = [(); 2].map(|()| gpu::encoder(engine));
    for encoder in &mut encoders {
        best(2).record(encoder, &dictionary, &rows, &results)?;
    }
    assert_eq!(dictionary.bytes(), 2000 * (64 + 16 + 16));
    dictionary.update(1900, Matrix::new(&[9.0; 16], 16)?)?;
    let [_dropped, second] = encoders;
    gpu::submit(engine, second);
    assert_eq!(gpu::read(engine, &scores)?, [144.0, 128.0].repeat(count));

    // On the tight rig these come to need more buffers, and the copy that was recorded must follow.
    for (round, score) in (10..16).map(|x| (x as f32, 16.0 * x as f32)) {
        dictionary.append(Matrix::new(&[&values[..900 * 16], &[round; 16]].concat(), 16)?)?;
        let mut encoder = gpu::encoder(engine);
        best(2).record(&mut encoder, &dictionary, &rows, &results)?;
        gpu::submit(engine, encoder);
        assert_eq!(gpu::read(engine, &scores)?, [score, score - 16.0].repeat(count));
    }
    Ok(())
}

/// The rows fill more than a block, and the tiles begin within a group of atoms.
fn the_halves_certify_every_row_and_say_so(rig: &Rig) -> Result<()> {
    for (rows, width, top, tile) in [(140, 100, 8, 1000), (9, 257, 60, 5000)] {
        let (atoms, bias) = (Random::new(0).normal(2100 * width), Random::new(2).normal(2100));
        let builder = Dictionary::builder(Matrix::new(&atoms, width)?).bias(&bias);
        let scorer = Scorer::by_magnitude(top).tile(rows, tile);
        let (done, _) = compare(rig, scorer, builder, &Random::new(1).normal(rows * width))?;
        let (rows, top) = (rows as u64, top as u64);
        assert_eq!(done.certified_rows, rows);
        assert_eq!(done.screened_scores + done.rescored_atoms, done.scores);
        assert!((rows * top..rows * (top + 3)).contains(&done.rescored_atoms), "{done:?}");
    }
    Ok(())
}

/// The winner's estimate is below those of more rivals than a list holds: first for how it is
/// rounded, and then for how the row is.
fn errors_of_the_halves_that_point_one_way_lose_nothing(rig: &Rig) -> Result<()> {
    let sides = |low: f32, high: f32| [vec![low; 32], vec![high; 32]].concat();
    let nudged = |[low, high]: [f32; 2]| sides(1.0 + low / 1024.0, 1.0 + high / 1024.0);
    let mut uneven = nudged([0.49, 0.51]);
    uneven[32..48].fill(1.0);
    for (winner, rival, row) in [
        (nudged([0.49, 0.49]), nudged([0.0, 0.9]), sides(1.0, 1.0)),
        (sides(1.0, 0.0), sides(0.0, 1.0), uneven),
    ] {
        let atoms = [vec![rival; 30], vec![sides(0.0, 0.0); 1100], vec![winner]].concat().concat();
        let builder = Dictionary::builder(Matrix::new(&atoms, 64)?);
        let (done, found) = compare(rig, best(1), builder, &row.repeat(9))?;
        assert!(found == [1130; 9] && done.rescored_atoms > 0, "{found:?} {done:?}");
    }
    Ok(())
}

fn only_the_rows_with_many_ties_are_scored_again(rig: &Rig) -> Result<()> {
    tie_some_rows(rig, 3000)
}

/// On the tight rig these atoms are in two pieces.
fn only_the_rows_with_many_ties_are_retried(rig: &Rig) -> Result<()> {
    tie_some_rows(rig, 6000)
}

fn tie_some_rows(rig: &Rig, count: usize) -> Result<()> {
    let mut atoms = Random::new(0).normal(count * 16);
    for atom in atoms.chunks_mut(16).step_by(50) {
        atom.fill(0.0);
        atom[0] = 1000.0;
    }
    let mut rows = Random::new(1).normal(150 * 16);
    for (index, row) in rows.chunks_mut(16).enumerate() {
        row[0] = if index % 10 == 3 { 1.0 } else { -1.0 };
    }
    // Ties that are known to be exact need no second look.
    rows[..16].fill(0.0);
    let builder = Dictionary::builder(Matrix::new(&atoms, 16)?);
    assert_eq!(compare(rig, best(5), builder, &rows)?.0.certified_rows, 135);
    Ok(())
}

fn a_tensors_copy_follows_its_values(rig: &Rig) -> Result<()> {
    let mut params = wgfuse::Params::builder().add("atoms", [1100, 24]).build(rig.engine())?;
    let mut optimizer = Optimizer::builder(Sgd::new(1.0)).build(&params)?;
    let (atoms, mut random) = (params.weights("atoms")?, Random::new(0));
    for cosine in [false, true] {
        let [with, without] = [true, false].map(|screen| {
            Dictionary::over(&atoms).cosine(cosine).screen(screen).build(rig.engine())
        });
        let (with, without) = (with?, without?);
        for (rows, certified) in [(20, 20), (45, 40), (2, 0)] {
            params.gradient("atoms")?.write(&random.normal(1100 * 24))?;
            optimizer.step(&mut params)?;
            let (scorer, rows) = (Scorer::by_value(4).tile(20, 600), random.normal(rows * 24));
            let found = search_in(rig, scorer, &with, &rows)?;
            assert_same_shortlists(&found, &search_in(rig, scorer, &without, &rows)?);
            assert_eq!(found.statistics().certified_rows, certified);
        }
    }
    Ok(())
}

/// Each metric takes another kernel. The last rows fill more than a block, and on the tight rig the wider
/// atoms are in several pieces.
fn the_packed_bytes_certify_every_row_by_every_metric(rig: &Rig) -> Result<()> {
    let shapes = [(20, 17, 1), (9, 257, 30), (140, 100, 8)];
    for ((metric, (rows, width, top)), &kernel) in
        METRICS.into_iter().zip(shapes).zip(ProductKernel::ALL)
    {
        let engine = rig.builder.clone().product_kernel(kernel).build()?;
        let (atoms, values) =
            (Random::new(0).normal(2100 * width), Random::new(1).normal(rows * width));
        let [got, want] = [true, false].map(|screen| {
            let builder = Dictionary::builder(Matrix::new(&atoms, width)?).metric(metric);
            let scorer = best_by(metric, top).tile(rows, 1000);
            search_in(rig, scorer, &builder.screen(screen).build(&engine)?, &values)
        });
        let (got, want) = (got?, want?);
        assert_same_shortlists(&got, &want);
        let (done, rows) = (got.statistics(), rows as u64);
        assert_eq!(
            (done.certified_rows, done.screened_scores + done.rescored_atoms),
            (rows, done.scores)
        );
        assert!((rows * top as u64..done.scores / 10).contains(&done.rescored_atoms), "{done:?}");
    }
    Ok(())
}

/// The winner's estimate is below those of more rivals than are rescored at once: first for how it is
/// rounded, and then for how the row is.
fn errors_of_the_packed_bytes_that_point_one_way_lose_nothing(rig: &Rig) -> Result<()> {
    let sides =
        |first: f32, low: f32, high: f32| [vec![first], vec![low; 32], vec![high; 32]].concat();
    let mut uneven = sides(127.0, 9.49, 9.51);
    uneven[64] = 8.51;
    let (rounded_down, close) = (sides(127.0, 49.49, 49.49), sides(127.0, 49.0, 49.9));
    for (metric, winner, rival, row) in [
        (Metric::Dot, rounded_down.clone(), close.clone(), sides(0.0, 1.0, 1.0)),
        (Metric::Distance, rounded_down, close, sides(127.0, 60.0, 60.0)),
        (Metric::Dot, sides(0.0, 1.0, 0.0), sides(0.0, 0.0, 1.0), uneven),
    ] {
        for rivals in [65, 200] {
            let atoms =
                [vec![rival.clone(); rivals], vec![vec![0.0; 65]; 1100], vec![winner.clone()]];
            let atoms = atoms.concat().concat();
            let builder = Dictionary::builder(Matrix::new(&atoms, 65)?).metric(metric);
            let scorer = best_by(metric, 1).tile(9, 5000);
            let (done, found) = compare(rig, scorer, builder, &row.repeat(9))?;
            assert!(
                found == [1100 + rivals as u32; 9] && done.rescored_atoms > 0,
                "{found:?} {done:?}"
            );
        }
    }
    Ok(())
}

/// By whether a search that is recorded, and dropped, makes the copy.
fn the_packed_screen_is_chosen_where_it_pays(rig: &Rig) -> Result<()> {
    let atoms = Random::new(0).normal(16_384 * 256);
    for (is_allowed, count, top, is_chosen) in [
        (true, 256, 4, true),
        (true, 16, 4, false),
        (true, 256, 100, false),
        (false, 256, 4, false),
    ] {
        let engine = rig.builder.clone().packed_screen(is_allowed).build()?;
        assert_eq!(engine.has_packed_screen(), is_allowed);
        let dictionary = Dictionary::new(&engine, Matrix::new(&atoms, 256)?)?;
        let [found, scores, counts] =
            [top, top, 1].map(|len| gpu::buffer(&engine, &vec![0.0; count * len]));
        let results = ShortlistBuffers::new(&found, &scores, &counts);
        let rows = Tensor::zeros(&engine, "rows", [count, 256])?;
        Scorer::by_value(top).record(&mut gpu::encoder(&engine), &dictionary, &rows, &results)?;
        assert_eq!(dictionary.bytes() > 4 * atoms.len() as u64, is_chosen, "{count} rows, s={top}");
    }
    Ok(())
}
