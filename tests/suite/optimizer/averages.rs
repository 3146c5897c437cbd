use wgfuse::{ActiveRows, Checkpoint, Edit, Optimizer, Params, Precision, Result, RowSource, Sgd};

use super::{Run, in_precisions, mean, random};
use crate::rig::{Rig, TIGHT, assert_close, assert_same_bits, assert_within};

suite! {
    Kernels: [
        it_shows_the_weights_and_then_starts_from_them_as_last_written,
        each_row_starts_at_its_own_first_update_even_after_a_resume,
        a_value_that_is_written_to_it_stands,
        it_does_not_stall,
        an_idle_rows_average_catches_up,
        it_moves_beside_active_rows_as_in_a_dense_step,
        it_can_warm_up,
        a_stale_handle_reads_nothing,
    ],
    Host: [slices_are_seen_when_they_are_lent,],
}

fn sgd(decay: f64) -> wgfuse::OptimizerBuilder {
    Optimizer::builder(Sgd::new(1.0)).average(decay)
}

fn it_shows_the_weights_and_then_starts_from_them_as_last_written(rig: &Rig) -> Result<()> {
    let mut run = Run::new(rig.engine(), &[[3.0]], sgd(0.75).skip_non_finite(true))?;
    let bound = run.optimizer.average("0")?;
    assert_eq!(bound.read().wait()?, [3.0]);
    run.params.weights("0")?.write(&[5.0])?;
    assert_eq!((bound.read().wait()?, run.averages()?), (vec![5.0], vec![5.0]));

    run.step(&[[f32::NAN]])?;
    run.params.weights("0")?.write(&[8.0])?;
    for average in [7.0, 5.25] {
        run.step(&[[4.0]])?;
        assert_eq!((bound.read().wait()?, run.averages()?), (vec![average], vec![average]));
    }
    Ok(())
}

fn each_row_starts_at_its_own_first_update_even_after_a_resume(rig: &Rig) -> Result<()> {
    // On a tight rig, the last is cut inside a block.
    for width in [1, 40, TIGHT / 2 - 1] {
        let rows =
            |values: [f32; 3]| Vec::from_iter(values.into_iter().flat_map(|x| vec![x; width]));
        let mut run =
            Run::shaped(rig.engine(), &[vec![2, width]], &[vec![8.0; 2 * width]], sgd(0.5))?;
        let gradient = vec![4.0; width];
        run.optimizer
            .step_rows(&mut run.params, &ActiveRows::new().indices("0", &[1], &gradient))?;
        let edit =
            Edit::new().rebuild("0", [RowSource::Copy(1), RowSource::Keep(0), RowSource::Keep(1)]);
        run.optimizer.edit(&mut run.params, edit)?;
        assert_eq!(run.averages()?, rows([4.0, 8.0, 6.0]));

        let checkpoint = Checkpoint::from_bytes(run.snapshot()?.0)?;
        let mut params = checkpoint.params().build(rig.engine())?;
        let mut resumed =
            Run { optimizer: Optimizer::from_checkpoint(&mut params, &checkpoint)?, params };
        assert_eq!(resumed.snapshot()?, run.snapshot()?);
        for run in [&mut run, &mut resumed] {
            let bound = run.optimizer.average("0")?;
            run.params.weights("0")?.write(&rows([20.0, 40.0, 60.0]))?;
            run.step(&[rows([4.0; 3])])?;
            assert_eq!(bound.read().wait()?, rows([18.0, 38.0, 31.0]));
        }
    }
    Ok(())
}

fn a_value_that_is_written_to_it_stands(rig: &Rig) -> Result<()> {
    let mut run = Run::shaped(rig.engine(), &[vec![3, 15]], &[[8.0; 45]], sgd(0.5))?;
    run.optimizer.average("0")?.write_rows(1..2, &[2.0; 15])?;
    let bound = run.optimizer.average("0")?;
    run.params.weights("0")?.write_rows(1..3, &[12.0; 30])?;
    assert_eq!(bound.read().wait()?, [[8.0; 15], [2.0; 15], [12.0; 15]].concat());
    run.step(&[[4.0; 45]])?;
    assert_eq!(run.averages()?, [[6.0; 15], [5.0; 15], [10.0; 15]].concat());
    Ok(())
}

fn an_idle_rows_average_catches_up(rig: &Rig) -> Result<()> {
    let mut run = Run::shaped(rig.engine(), &[vec![1, 1]], &[[0.0]], sgd(0.99))?;
    run.step(&[[-1.0]])?;
    for _ in 0..1000 {
        run.optimizer.step_rows(&mut run.params, &ActiveRows::new().indices("0", &[], &[]))?;
    }
    assert_eq!(run.weights()?, [1.0]);
    assert_within(&run.averages()?, &[1.0], 1e-4);
    Ok(())
}

/// Under plain SGD, an idle row is a row with no gradient.
fn it_moves_beside_active_rows_as_in_a_dense_step(rig: &Rig) -> Result<()> {
    for (precision, width) in [(Precision::F32, 3), (Precision::F32, 1501), (Precision::Bf16, 51)] {
        let start = wgfuse::check::Random::new(0).integers(23 * width, 9);
        let [sparse, dense] = [(); 2].map(|()| {
            let tensors = (in_precisions(precision, Precision::F32), &[vec![23, width]][..]);
            Run::declared(rig.engine(), tensors, &[&start], sgd(0.75).average_warm_up(true))
        });
        let (mut sparse, mut dense, given) = (sparse?, dense?, vec![2.0; 2 * width]);
        for rows in [[0, 22], [3, 4], [4, 9], [1, 9], [1, 2]] {
            let active = ActiveRows::new().indices("0", &rows, &given);
            sparse.optimizer.step_rows(&mut sparse.params, &active)?;
            let gradient = |at| if rows.contains(&((at / width) as u32)) { 2.0 } else { 0.0 };
            dense.step(&[Vec::from_iter((0..23 * width).map(gradient))])?;
        }
        rig.assert_agrees(&sparse.averages()?, &dense.averages()?);
    }
    Ok(())
}

fn it_does_not_stall(rig: &Rig) -> Result<()> {
    // A fifth of the way to the weights, and from either side.
    for (start, weight) in [(1.0, 1.0005), (1.0, 1.000_01), (-1.5, -1.4995)] {
        let mut run = Run::new(rig.engine(), &[[weight; 256]], sgd(0.9999))?;
        run.optimizer.average("0")?.write(&[start; 256])?;
        run.repeat(&[[0.0; 256]], 1000)?;
        let share = (mean(&run.averages()?) - f64::from(start)) / f64::from(weight - start);
        assert_within(&[share as f32], &[0.0952], 0.01);
    }
    let weights = random(0, &[99]);
    let mut run = Run::new(rig.engine(), &weights, sgd(0.9999))?;
    run.repeat(&[[0.0; 99]], 50)?;
    assert_same_bits(&run.averages()?, &weights[0]);
    Ok(())
}

fn it_can_warm_up(rig: &Rig) -> Result<()> {
    let mut run = Run::new(rig.engine(), &[[0.0]], sgd(0.5).average_warm_up(true))?;
    let mut want = 0.0;
    for t in (1..12_u8).map(f32::from) {
        run.step(&[[-1.0]])?;
        want += (1.0 - ((1.0 + t) / (10.0 + t)).min(0.5)) * (t - want);
        assert_close(&run.averages()?, &[want], 1e-6);
    }
    run.optimizer.set_average(None)?;
    assert_fails!(run.optimizer.set_average_warm_up(true), Setting, "needs an average");
    let alone = Optimizer::builder(Sgd::new(1.0)).average_warm_up(true);
    assert_fails!(alone.build(&run.params), Setting, "needs an average");
    Ok(())
}

fn a_stale_handle_reads_nothing(rig: &Rig) -> Result<()> {
    let changes: [fn(&mut Run) -> Result<()>; 5] = [
        |run| run.optimizer.edit(&mut run.params, Edit::new().remove("1")),
        |run| run.optimizer.edit(&mut run.params, Edit::new()),
        |run| sgd(0.5).build(&run.params)?.edit(&mut run.params, Edit::new().remove("1")),
        |run| run.optimizer.set_average(None),
        |run| {
            let checkpoint = run.optimizer.checkpoint(&run.params).wait()?;
            run.optimizer.load(&mut run.params, &checkpoint)
        },
    ];
    for change in changes {
        let mut run = Run::new(rig.engine(), &[[1.0]; 2], sgd(0.5))?;
        let average = run.optimizer.average("0")?;
        change(&mut run)?;
        assert!(average.is_stale());
        assert_fails!(average.read().wait(), Stale, "moved");
        assert_fails!(average.read_rows(0..1).wait(), Stale, "moved");
    }
    Ok(())
}

fn slices_are_seen_when_they_are_lent(rig: &Rig) -> Result<()> {
    let mut params = Params::builder().add_slices("w", [1]).build(rig.engine())?;
    let mut optimizer = sgd(0.5).build(&params)?;
    assert_fails!(optimizer.read_average("w").wait(), Stale, "lend");
    params.lend([(&mut [8.0][..], &mut [4.0][..])], |params| {
        assert_eq!(optimizer.read_average("w").wait()?, [8.0]);
        optimizer.step(params)
    })?;
    assert_eq!(optimizer.average("w")?.read().wait()?, [6.0]);
    Ok(())
}
