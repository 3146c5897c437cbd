use proptest::prelude::*;
use wgfuse::{Dictionary, Matrix, Rank, Result, Scorer, check::Random};

use super::{assert_lists, by_sorting, lists, search, search_in};
use crate::rig::{Rig, assert_close, with_threads};

suite! {
    Kernels: [
        any_shape_and_tile_match_sorting_on_small_integers,
        ties_go_to_the_lower_atom,
        nan_is_never_chosen_and_infinity_is,
        padding_never_leaks,
        a_full_radix_bucket_drops_no_winner,
        shortlists_of_any_length_are_right,
        a_shortlist_may_be_longer_than_a_binding,
        a_long_list_with_few_allowed_atoms_is_right,
        the_edge_of_a_tile_is_not_lost,
        more_rows_than_one_dispatch_holds,
        scores_do_not_depend_on_the_batch,
        a_bias_can_hide_a_difference,
        the_worst_orders_fit_a_small_budget,
    ],
    CpuKernels: [
        threads_change_no_bit,
    ],
}

/// The atoms chosen when the scores are these, by the kernels for one row and for many alike.
fn chosen(rig: &Rig, scorer: Scorer, scores: &[f32]) -> Result<Vec<u32>> {
    let alone = search(rig, scorer, scores, &[1.0], 1)?;
    assert_lists(&search(rig, scorer, scores, &[1.0; 9], 1)?, &vec![alone[0].clone(); 9]);
    Ok(alone[0].iter().map(|&(atom, _)| atom).collect())
}

fn any_shape_and_tile_match_sorting_on_small_integers(rig: &Rig) -> Result<()> {
    let sizes = (0..80_usize, 0..1500_usize, 1..40_usize, prop_oneof![1..20_usize, 1..1600_usize]);
    let tile = prop::option::of((1..40_usize, 40..700_usize));
    rig.for_all(
        96,
        (sizes, tile, any::<(bool, bool, u64)>()),
        |((rows, atoms, width, top), tile, (signed, biased, seed))| {
            let (mut random, rank) =
                (Random::new(seed), if signed { Rank::Value } else { Rank::Magnitude });
            let (rows, values) =
                (random.integers(rows * width, 3), random.integers(atoms * width, 3));
            let mut builder = Dictionary::builder(Matrix::new(&values, width)?);
            let (bias, mut effective) = (random.integers(atoms, 9), Vec::new());
            let mask: Vec<_> = random.integers(atoms, 1).into_iter().map(|x| x > 0.0).collect();
            if biased {
                builder = builder.bias(&bias).mask(&mask);
                effective = bias
                    .iter()
                    .zip(&mask)
                    .map(|(&bias, &masked)| if masked { f32::NAN } else { bias })
                    .collect();
            }
            let scorer = tile.map_or(Scorer::new(rank, top), |(rows, atoms)| {
                Scorer::new(rank, top).tile(rows, atoms)
            });
            let found = search_in(rig, scorer, &builder.build(rig.engine())?, &rows)?;
            assert_lists(&lists(&found), &by_sorting(rank, top, &values, &effective, &rows, width));
            Ok(())
        },
    );
    Ok(())
}

fn ties_go_to_the_lower_atom(rig: &Rig) -> Result<()> {
    assert_eq!(chosen(rig, Scorer::by_magnitude(3), &[3.0, 2.0, -3.0, 2.0])?, [0, 2, 1]);
    assert_eq!(chosen(rig, Scorer::by_value(3), &[-0.0, -1.0, 0.0, -0.0])?, [0, 2, 3]);
    Ok(())
}

fn nan_is_never_chosen_and_infinity_is(rig: &Rig) -> Result<()> {
    assert_eq!(chosen(rig, Scorer::by_magnitude(2), &[f32::NAN, 1.0, 9.0])?, [2, 1]);
    let scores = [f32::NEG_INFINITY, -f32::NAN, f32::MAX, f32::INFINITY];
    assert_eq!(chosen(rig, Scorer::by_value(4), &scores)?, [3, 2, 0]);
    assert_eq!(chosen(rig, Scorer::by_magnitude(4), &scores)?, [0, 3, 2]);
    let found = search(rig, Scorer::by_value(1), &[1.0, 2.0], &[1.0, f32::NAN, -1.0], 1)?;
    assert_eq!(found, [vec![(1, 2.0)], vec![], vec![(0, -1.0)]]);
    Ok(())
}

fn padding_never_leaks(rig: &Rig) -> Result<()> {
    assert_eq!(chosen(rig, Scorer::by_value(6), &[-1.0, -3.0, -2.0])?, [0, 2, 1]);
    assert_eq!(chosen(rig, Scorer::by_value(usize::MAX), &[-1.0])?, [0]);
    assert_eq!(chosen(rig, Scorer::by_value(6), &[])?, [0; 0]);
    assert!(search(rig, Scorer::by_value(6), &[1.0], &[], 1)?.is_empty());
    Ok(())
}

fn a_full_radix_bucket_drops_no_winner(rig: &Rig) -> Result<()> {
    let scores: Vec<_> = (0..20_000).map(|j| 1.0 + j as f32 * f32::EPSILON).collect();
    assert!(chosen(rig, Scorer::by_value(2048), &scores)?.into_iter().eq((17_952..20_000).rev()));
    Ok(())
}

fn shortlists_of_any_length_are_right(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (Random::new(0).integers(2 * 20_000, 90), [1.0, 2.0, -3.0, 1.0]);
    for top in [13, 257, 2049, 16_384, 16_385, 20_000] {
        let found = search(rig, Scorer::by_magnitude(top), &atoms, &rows, 2)?;
        assert_lists(&found, &by_sorting(Rank::Magnitude, top, &atoms, &[], &rows, 2));
    }
    Ok(())
}

fn a_shortlist_may_be_longer_than_a_binding(rig: &Rig) -> Result<()> {
    let scores: Vec<_> = (0..70_000)
        .map(|atom| if atom % 100 == 0 { f32::NAN } else { -(atom / 3) as f32 })
        .collect();
    let found = search(rig, Scorer::by_value(70_000), &scores, &[1.0, 2.0], 1)?;
    assert_lists(&found, &by_sorting(Rank::Value, 70_000, &scores, &[], &[1.0, 2.0], 1));
    Ok(())
}

/// Several workgroups share such a list, and most of them find less than a shortlist in their part.
fn a_long_list_with_few_allowed_atoms_is_right(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (Random::new(0).integers(60_000, 250), [1.0, -2.0]);
    let mask = Vec::from_iter((0..60_000).map(|atom| atom % 211 != 7 && atom < 59_000));
    let bias = Vec::from_iter(mask.iter().map(|&masked| if masked { f32::NAN } else { 0.0 }));
    let dictionary =
        Dictionary::builder(Matrix::new(&atoms, 1)?).mask(&mask).build(rig.engine())?;
    for top in [200, 1100, 1500] {
        let found = search_in(rig, Scorer::by_value(top), &dictionary, &rows)?;
        assert_lists(&lists(&found), &by_sorting(Rank::Value, top, &atoms, &bias, &rows, 1));
    }
    Ok(())
}

fn the_edge_of_a_tile_is_not_lost(rig: &Rig) -> Result<()> {
    for (count, width) in
        [257, 1025, 8193].into_iter().flat_map(|count| [(count, 1), (count, 3), (count, 769)])
    {
        let mut atoms = vec![1.0; count * width];
        atoms[count * width - 1] = 2.0;
        for rows in [1, 9] {
            let found = search(rig, Scorer::by_value(1), &atoms, &vec![1.0; rows * width], width)?;
            assert_eq!(found, vec![[(count as u32 - 1, width as f32 + 1.0)]; rows]);
        }
    }
    Ok(())
}

fn more_rows_than_one_dispatch_holds(rig: &Rig) -> Result<()> {
    let rows = [vec![1.0; 65_536], vec![-1.0]].concat();
    let want = [vec![vec![(1, 2.0)]; 65_536], vec![vec![(0, -1.0)]]].concat();
    assert_lists(&search(rig, Scorer::by_value(1), &[1.0, 2.0], &rows, 1)?, &want);
    Ok(())
}

fn scores_do_not_depend_on_the_batch(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (Random::new(0).normal(1100 * 33), Random::new(1).normal(1000 * 33));
    let among = search(rig, Scorer::by_magnitude(4), &atoms, &rows, 33)?;
    assert_lists(&search(rig, Scorer::by_magnitude(4), &atoms, &rows, 33)?, &among);
    let alone = search(rig, Scorer::by_magnitude(4), &atoms, &rows[777 * 33..][..33], 33)?;
    if rig.is_gpu() {
        let [alone, among]: [(Vec<_>, Vec<_>); 2] =
            [&alone[0], &among[777]].map(|list| list.iter().copied().unzip());
        assert_eq!(alone.0, among.0);
        assert_close(&alone.1, &among.1, 35.0 * f32::EPSILON);
    } else {
        assert_eq!(alone[0], among[777]);
    }
    Ok(())
}

fn threads_change_no_bit(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (Random::new(0).normal(9000 * 70), Random::new(1).normal(101 * 70));
    for rows in [&rows[..70], &rows] {
        let want = by_sorting(Rank::Value, 20, &atoms, &[], rows, 70);
        for threads in [1, 3, 16] {
            assert_lists(
                &with_threads(threads, || search(rig, Scorer::by_value(20), &atoms, rows, 70))?,
                &want,
            );
        }
    }
    Ok(())
}

fn a_bias_can_hide_a_difference(rig: &Rig) -> Result<()> {
    let dictionary = Dictionary::builder(Matrix::new(&[0.5, 0.9], 1)?)
        .bias(&[16_777_216.0; 2])
        .build(rig.engine())?;
    assert_eq!(
        lists(&search_in(rig, Scorer::by_value(1), &dictionary, &[1.0])?),
        [[(0, 16_777_216.0)]]
    );
    Ok(())
}

fn the_worst_orders_fit_a_small_budget(rig: &Rig) -> Result<()> {
    let scorer = Scorer::by_value(3).memory_budget(256 << 10);
    let ascending: Vec<_> = (0..150_000).map(|atom| atom as f32).collect();
    assert_eq!(chosen(rig, scorer, &ascending)?, [149_999, 149_998, 149_997]);
    assert_eq!(chosen(rig, scorer, &vec![7.0; 150_000])?, [0, 1, 2]);
    assert_eq!(
        search(rig, Scorer::by_value(2), &vec![7.0; 600_000], &[1.0], 1)?,
        [[(0, 7.0), (1, 7.0)]]
    );
    Ok(())
}
