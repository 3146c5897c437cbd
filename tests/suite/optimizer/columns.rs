use wgfuse::{
    AdaGrad, Adam, Edit, Optimizer, Params, Precision, Result,
    RowSource::{self, Copy, Keep, Zero},
};

use super::{Run, in_precisions, random, words};
use crate::{
    gpu,
    rig::{Rig, assert_same_bits, assert_within},
};

suite! {
    Any: [
        each_number_follows_its_row_and_its_column,
        compact_state_follows_its_columns,
        sources_may_be_on_the_device,
        bad_columns_change_nothing,
    ],
    Gpu: [the_callers_buffers_need_new_ones,],
}

/// What a tensor of this shape becomes. Only `is_weights` follows a copy.
fn moved(
    (old, shape): (&[f32], &[usize]),
    [rows, columns]: [&[RowSource]; 2],
    (fresh, is_weights): (f32, bool),
) -> Vec<f32> {
    let depth: usize = shape[2..].iter().product();
    let source = |source: &RowSource| match *source {
        Keep(index) => Some(index),
        Copy(index) if is_weights => Some(index),
        _ => None,
    };
    let pairs =
        rows.iter().flat_map(|row| columns.iter().map(move |it| source(row).zip(source(it))));
    let numbers = |pair: Option<(usize, usize)>| {
        (0..depth).map(move |i| pair.map_or(fresh, |(r, c)| old[(r * shape[1] + c) * depth + i]))
    };
    pairs.flat_map(numbers).collect()
}

fn mixed(count: usize) -> Vec<RowSource> {
    (1..count).rev().map(Keep).chain([Copy(0), Zero, Keep(count - 1)]).collect()
}

fn each_number_follows_its_row_and_its_column(rig: &Rig) -> Result<()> {
    let cases = [
        (&[3, 4][..], Precision::F32),
        (&[2, 3, 5], Precision::Bf16),
        (&[290, 231], Precision::F32),
    ];
    for ((shape, precision), moves_rows) in cases.into_iter().zip([false, true, true]) {
        let optimizer =
            Optimizer::builder(AdaGrad::new(0.1).initial_accumulator_value(0.5)).average(0.5);
        let (tensors, len) = (in_precisions(precision, precision), shape.iter().product());
        let mut run =
            Run::declared(rig.engine(), (tensors, &[shape.into()]), &random(1, &[len]), optimizer)?;
        run.train(0..2)?;
        let arrays = |run: &Run| {
            Ok([run.weights()?, run.gradients()?, run.moments("sum")?, run.averages()?])
        };
        let (before, columns): (Result<_>, _) = (arrays(&run), mixed(shape[1]));
        let rows = if moves_rows { mixed(shape[0]) } else { (0..shape[0]).map(Keep).collect() };
        let edit = if moves_rows { Edit::new().rebuild("0", rows.clone()) } else { Edit::new() };
        run.optimizer.edit(&mut run.params, edit.rebuild_columns("0", columns.clone()))?;

        assert_eq!(run.params.weights("0")?.shape()[..2], [rows.len(), columns.len()]);
        let ([weights, gradient, sum, average], after) = (before?, arrays(&run)?);
        let moved = |old: &[f32], how| moved((old, shape), [&rows, &columns], how);
        assert_same_bits(&after[0], &moved(&weights, (0.0, true)));
        assert_same_bits(&after[1], &moved(&gradient, (0.0, false)));
        assert_same_bits(&after[2], &moved(&sum, (0.5, false)));
        // An average that has not begun shows its weight.
        let kept = moved(&average, (f32::NAN, false)).into_iter().zip(&after[0]);
        assert_same_bits(
            &after[3],
            &Vec::from_iter(kept.map(|(it, &w)| if it.is_nan() { w } else { it })),
        );
        assert_eq!(run.train(2..3)?.counts()?, [3]);
    }
    Ok(())
}

fn compact_state_follows_its_columns(rig: &Rig) -> Result<()> {
    let (shape, optimizer) =
        ([70, 70], Optimizer::builder(Adam::new(0.1)).state("default", Precision::Int8));
    for columns in [mixed(70), mixed(9)] {
        let mut run =
            Run::shaped(rig.engine(), &[shape.into()], &random(1, &[4900]), optimizer.clone())?;
        let before = run.train(0..1)?.moments("exp_avg")?;
        run.optimizer.edit(&mut run.params, Edit::new().rebuild_columns("0", columns.clone()))?;
        let wanted =
            moved((&before, &shape), [&Vec::from_iter((0..70).map(Keep)), &columns], (0.0, false));
        assert_within(&run.moments("exp_avg")?, &wanted, 0.03);
    }
    Ok(())
}

fn sources_may_be_on_the_device(rig: &Rig) -> Result<()> {
    let weights = [[1.0, 2.0, 3.0, 4.0]];
    let mut run =
        Run::shaped(rig.engine(), &[vec![2, 2]], &weights, Optimizer::builder(Adam::new(0.1)))?;
    let sources = words(rig.engine(), [1, 0x8000_0000, 2, u32::MAX, 0x4000_0000])?;
    run.optimizer.edit(&mut run.params, Edit::new().rebuild_columns_from("0", &sources))?;
    assert_eq!(run.weights()?, [2.0, 1.0, 0.0, 0.0, 0.0, 4.0, 3.0, 0.0, 0.0, 0.0]);
    // To no columns, and back.
    run.optimizer.edit(&mut run.params, Edit::new().rebuild_columns("0", [Zero; 0]))?;
    run.optimizer.edit(&mut run.params, Edit::new().rebuild_columns("0", [Zero]))?;
    assert_eq!(run.weights()?, [0.0; 2]);
    Ok(())
}

fn bad_columns_change_nothing(rig: &Rig) -> Result<()> {
    let shapes = [vec![2, 3], vec![4]];
    let mut run = Run::shaped(
        rig.engine(),
        &shapes,
        &random(1, &[6, 4]),
        Optimizer::builder(Adam::new(0.1)),
    )?;
    let before = run.train(0..1)?.snapshot()?;
    for (edit, text) in [
        (Edit::new().rebuild_columns("0", [3]), "has 3 columns, so no column 3"),
        (Edit::new().rebuild_columns("1", [0]), "has no columns"),
        (Edit::new().rebuild_columns("0", [0]).rebuild_columns("0", [0]), "twice"),
        (Edit::new().rebuild_columns("0", [0]).remove("0"), "twice"),
    ] {
        assert_fails!(run.optimizer.edit(&mut run.params, edit), Tensor, text);
    }
    assert_eq!(run.snapshot()?, before);
    Ok(())
}

fn the_callers_buffers_need_new_ones(rig: &Rig) -> Result<()> {
    let range =
        gpu::ranges(rig.engine(), &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 0.0, 0.0, 0.0, 0.0]);
    let mut params =
        Params::builder().add_buffers("w", [2, 2], range(0, 4), range(4, 4)).build(rig.engine())?;
    let mut adam = Optimizer::builder(Adam::new(0.1).betas((0.5, 0.5))).build(&params)?;
    adam.step(&mut params)?;
    let edit = Edit::new().rebuild_columns("w", [1]);
    assert_fails!(adam.edit(&mut params, edit.clone()), Tensor, "rebuild_buffers");
    adam.edit(&mut params, edit.rebuild_buffers("w", [0, 1], range(8, 2), range(10, 2)))?;
    assert_eq!(adam.read_moment("w", "exp_avg").wait()?, [3.0, 4.0]);
    Ok(())
}
