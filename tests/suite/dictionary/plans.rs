use wgfuse::{
    Dictionary, Error, Filter, Limit, Matrix, Metric, Result, Scorer, Statistics, check::Random,
};

use super::{assert_lists, lists, search_in};
use crate::rig::Rig;

suite! {
    Any: [
        a_search_does_what_its_plan_said,
        tiles_shrink_to_the_budget_or_the_search_is_refused,
        any_number_of_rows_can_be_planned,
        a_dictionarys_own_search_is_in_the_order_of_its_metric,
    ],
    One: [the_budget_grows_with_the_shortlist,],
    Wgpu: [
        a_search_allocates_no_more_than_its_plan,
        a_devices_memory_is_flat_in_rows_and_atoms,
    ],
    Gpu: [rows_too_wide_for_a_device_are_refused,],
}

fn a_search_does_what_its_plan_said(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (Random::new(0).integers(1000 * 8, 3), Random::new(1).integers(50 * 8, 3));
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&atoms, 8)?)?;
    let scorer = Scorer::by_value(4).tile(20, 256);
    let (plan, found) =
        (scorer.plan(&dictionary, 50)?, search_in(rig, scorer, &dictionary, &rows)?);
    assert_eq!(
        (plan.tile(), plan.tiles(), plan.flops(), plan.admitted()),
        ((20, 256), 12, 800_000, true)
    );
    assert_eq!(plan.route(), found.route());

    let (one, gpu) = (found.statistics(), u64::from(rig.is_gpu()));
    assert_eq!(
        (one.scores, one.tiles, one.flops, one.peak_bytes),
        (50_000, 12, 800_000, plan.peak_bytes())
    );
    assert_eq!((one.device_batches, one.host_batches, one.fallback_batches), (gpu, 1 - gpu, 0));
    assert_eq!(
        (one.bytes_read_back, one.bytes_of_all_scores),
        (gpu * 50 * (8 * 4 + 4), gpu * 200_000)
    );

    let other = search_in(rig, scorer, &dictionary, &rows[..8])?.statistics();
    let both: Statistics = [one, other].into_iter().sum();
    assert_eq!(
        (both.scores, both.tiles, both.flops, both.peak_bytes),
        (51_000, 16, 816_000, one.peak_bytes)
    );
    assert_eq!((both.device_batches + both.host_batches, both.bytes_read_back), (2, gpu * 51 * 36));
    Ok(())
}

fn tiles_shrink_to_the_budget_or_the_search_is_refused(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (Random::new(0).integers(3000 * 8, 3), Random::new(1).integers(60 * 8, 3));
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&atoms, 8)?)?;
    let (roomy, tight) = (Scorer::by_value(4), Scorer::by_value(4).memory_budget(40_000));
    assert!(
        roomy.plan(&dictionary, 60)?.peak_bytes() > 40_000
            && tight.plan(&dictionary, 60)?.peak_bytes() <= 40_000
    );
    assert_lists(
        &lists(&search_in(rig, tight, &dictionary, &rows)?),
        &lists(&search_in(rig, roomy, &dictionary, &rows)?),
    );

    for refused in [roomy.memory_budget(100), tight.tile(60, 3000)] {
        assert!(!refused.plan(&dictionary, 60)?.admitted());
        assert_fails!(search_in(rig, refused, &dictionary, &rows), Budget, "budget");
    }
    Ok(())
}

fn any_number_of_rows_can_be_planned(rig: &Rig) -> Result<()> {
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&[1.0; 64], 8)?)?;
    let peak = |rows| Scorer::by_value(4).plan(&dictionary, rows).map(|plan| plan.peak_bytes());
    assert!(peak(0)? <= peak(usize::MAX)? && peak(usize::MAX)? == peak(1 << 40)?);
    Ok(())
}

/// The buffers that `work` creates, less its dispatches' arguments, which are part of the commands.
fn working_bytes<T>(engine: &wgfuse::Engine, work: impl FnOnce() -> Result<T>) -> Result<(u64, T)> {
    let (before, result, after) = (engine.counters(), work()?, engine.counters());
    let arguments = 256 * (after.bind_groups - before.bind_groups);
    Ok((after.buffer_bytes - before.buffer_bytes - arguments, result))
}

fn a_search_allocates_no_more_than_its_plan(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    let dictionary =
        Dictionary::builder(Matrix::new(&vec![1.0; 20_000 * 4], 4)?).cosine(true).build(&engine)?;
    let scorer = Scorer::by_value(8);
    let (rows, _) = scorer.plan(&dictionary, 200)?.tile();
    let (bytes, found) =
        working_bytes(&engine, || search_in(rig, scorer, &dictionary, &vec![1.0; rows * 4]))?;
    assert!(bytes <= found.statistics().peak_bytes);
    Ok(())
}

fn rows_too_wide_for_a_device_are_refused(rig: &Rig) -> Result<()> {
    let wide = vec![1.0; 32_769];
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&wide, wide.len())?)?;
    assert_fails!(Scorer::by_value(1).search_row(&dictionary, &wide), Limit, "32768");
    Ok(())
}

fn a_devices_memory_is_flat_in_rows_and_atoms(rig: &Rig) -> Result<()> {
    let allocated = |rows: usize, atoms: usize| {
        let engine = rig.fresh();
        let dictionary = Dictionary::new(&engine, Matrix::new(&vec![1.0; atoms], 1)?)?;
        let scorer = Scorer::by_value(1).tile(32, 8192);
        let search = || search_in(rig, scorer, &dictionary, &vec![1.0; rows]);
        working_bytes(&engine, search).map(|(bytes, _)| bytes)
    };
    let (small, large) = (allocated(32, 10_000)?, allocated(320, 100_000)?);
    assert!(large < small + small / 10, "{small} bytes, then {large}");
    Ok(())
}

fn a_dictionarys_own_search_is_in_the_order_of_its_metric(rig: &Rig) -> Result<()> {
    let (atoms, row) = (Matrix::new(&[2.0, -9.0, 5.0], 1)?, Matrix::new(&[1.0], 1)?);
    for (metric, want) in
        [(Metric::Dot, [2, 0]), (Metric::Cosine, [0, 2]), (Metric::Distance, [0, 2])]
    {
        let dictionary = Dictionary::builder(atoms).metric(metric).build(rig.engine())?;
        let found = dictionary.search(row, 2)?;
        assert_eq!((found.atoms(), found.route().backend), (&want[..], rig.kind));
        assert_eq!(pollster::block_on(dictionary.search_async(row, 2))?.atoms(), want);

        let some = dictionary.filtered(Filter::new().allow(&[1, 2]))?;
        assert_eq!(some.search(row, 1)?.atoms(), [2]);
        let capped = some.scorer(usize::MAX).range_search(&some, row, 1);
        assert!(matches!(capped, Err(Error::Limit(Limit::Matches { cap: 1, .. }))));
    }
    Ok(())
}

fn the_budget_grows_with_the_shortlist(rig: &Rig) -> Result<()> {
    const ATOMS: usize = 1 << 23;
    let atoms = vec![0.0_f32; ATOMS];
    let dictionary =
        Dictionary::builder(Matrix::new(&atoms, 1)?).screen(false).build(rig.engine())?;
    let scorer = dictionary.scorer(ATOMS);
    assert!(scorer.plan(&dictionary, 1)?.admitted());
    assert!(!scorer.memory_budget(256 << 20).plan(&dictionary, 1)?.admitted());
    Ok(())
}
