use proptest::prelude::*;
use wgfuse::{AdaGrad, Adam, Alignment, Edit, Optimizer, Params, Result, RowSource, Sgd};

use super::{Run, ones, random};
use crate::{
    gpu,
    rig::{Rig, TIGHT, assert_close, assert_same_bits},
};

suite! {
    Any: [
        kept_rows_keep_their_state_and_new_rows_start_fresh,
        tensors_are_added_removed_and_reset_together,
        handles_go_stale_only_when_tensors_move,
        a_bad_edit_changes_nothing,
        tensors_between_neighbours_that_move_together_are_not_overwritten,
    ],
    Wgpu: [
        a_tensor_in_the_callers_buffers_moves_to_new_ones,
    ],
    Host: [
        a_tensor_in_slices_changes_its_length,
    ],
}

/// `old`'s rows in their new places, and `fresh` elsewhere.
fn rearranged(old: &[f32], width: usize, rows: &[RowSource], copies: bool, fresh: f32) -> Vec<f32> {
    let row = |&source| match source {
        RowSource::Keep(row) => old[row * width..][..width].to_vec(),
        RowSource::Copy(row) if copies => old[row * width..][..width].to_vec(),
        _ => vec![fresh; width],
    };
    rows.iter().flat_map(row).collect()
}

fn kept_rows_keep_their_state_and_new_rows_start_fresh(rig: &Rig) -> Result<()> {
    let shape = prop_oneof![
        (1..30_usize, 0..9_usize),
        (9000..12_000_usize, 7..12_usize),
        (2..4_usize, TIGHT + 1..TIGHT + 9)
    ];
    rig.for_all(32, (shape, 0.0..1.5, 0..1000_usize), |((count, width), growth, seed)| {
        let source = |i: usize| match (i * 7 + seed) % 5 {
            0 => RowSource::Zero,
            1 => RowSource::Copy((i + seed) % count),
            _ => RowSource::Keep((i * 7919 + seed) % count),
        };
        let rows: Vec<_> = (0..(growth * count as f64) as usize).map(source).collect();
        let builder =
            Optimizer::builder(AdaGrad::new(0.1).initial_accumulator_value(0.5)).average(0.5);
        let mut run = Run::shaped(
            rig.engine(),
            &[vec![count, width]],
            &random(0, &[count * width]),
            builder,
        )?;
        run.train(1..3)?;
        let (weights, gradients, sums, averages) =
            (run.weights()?, run.gradients()?, run.moments("sum")?, run.averages()?);
        run.optimizer.edit(&mut run.params, Edit::new().rebuild("0", rows.clone()))?;

        let weights = rearranged(&weights, width, &rows, true, 0.0);
        let averages = rearranged(&averages, width, &rows, false, f32::NAN);
        let averages: Vec<_> =
            averages.iter().zip(&weights).map(|(&a, &w)| if a.is_nan() { w } else { a }).collect();
        assert_eq!(run.params.weights("0")?.shape(), [rows.len(), width]);
        assert_same_bits(&run.weights()?, &weights);
        assert_same_bits(&run.averages()?, &averages);
        assert_same_bits(&run.gradients()?, &rearranged(&gradients, width, &rows, false, 0.0));
        assert_same_bits(&run.moments("sum")?, &rearranged(&sums, width, &rows, false, 0.5));
        assert_eq!(run.train(3..4)?.counts()?, [3]);
        Ok(())
    });
    Ok(())
}

fn tensors_are_added_removed_and_reset_together(rig: &Rig) -> Result<()> {
    let builder = Optimizer::builder(Adam::new(1.0)).group("plain", ["3"], Sgd::new(0.5));
    let mut run = Run::new(rig.engine(), &[[0.0]; 4], builder)?;
    run.step(&[[1.0]; 4])?;
    let edit = Edit::new()
        .remove("0")
        .reset("1")
        .remove("3")
        .add("plain", Params::builder().add("0", [2]));
    run.optimizer.edit(&mut run.params, edit)?;
    assert!(run.params.tensors().map(|(name, _)| name).eq(["1", "2", "0"]));
    assert_eq!((run.counts()?, run.gradients()?), (vec![0, 0, 1], vec![0.0, 0.0, 1.0, 1.0]));

    run.step(&[&[1.0, 2.0][..], &[-1.0], &[-1.0]])?;
    assert_close(&run.weights()?, &[-0.5, -1.0, 0.0, -0.947_368], 1e-6);
    Ok(())
}

fn handles_go_stale_only_when_tensors_move(rig: &Rig) -> Result<()> {
    let mut run =
        Run::new(rig.engine(), &ones(&[2, 2]), Optimizer::builder(Adam::new(1.0)).average(0.5))?;
    let mut other = Optimizer::builder(Sgd::new(1.0)).build(&run.params)?;
    let (weights, average) = (run.params.weights("0")?, run.optimizer.average("0")?);
    run.optimizer.edit(&mut run.params, Edit::new().reset("0"))?;
    assert!(!weights.is_stale() && !average.is_stale());
    other.step(&mut run.params)?;

    run.optimizer.edit(&mut run.params, Edit::new().rebuild("1", [1]))?;
    assert!(weights.is_stale() && !run.params.weights("0")?.is_stale());
    assert_fails!(weights.write(&[0.0; 2]), Stale, "moved");
    assert_fails!(weights.read().wait(), Stale, "moved");
    assert_fails!(other.step(&mut run.params), Stale, "edited");
    Ok(())
}

fn a_bad_edit_changes_nothing(rig: &Rig) -> Result<()> {
    let builder = Optimizer::builder(Adam::new(1.0))
        .group("scaled", ["0"], Sgd::new(1.0))
        .column_scales("scaled", [1.0; 2]);
    let mut run = Run::shaped(rig.engine(), &[vec![2], vec![]], &ones(&[2, 1]), builder)?;
    let (before, handle) = (run.train(0..1)?.snapshot()?, run.params.weights("0")?);
    let mut edit = |edit| run.optimizer.edit(&mut run.params, edit);
    assert_fails!(edit(Edit::new().reset("1").rebuild("0", [0, 2])), Tensor, "no row 2");
    assert_fails!(edit(Edit::new().rebuild("1", [0])), Tensor, "scalar");
    assert_fails!(edit(Edit::new().rebuild("0", [0])), Tensor, "2 columns");
    assert_fails!(edit(Edit::new().reset("0").remove("0")), Tensor, "twice");
    assert_fails!(edit(Edit::new().remove("x")), UnknownTensor, "\"x\"");
    assert_fails!(
        edit(Edit::new().add("x", Params::builder().add("2", [1]))),
        UnknownGroup,
        "\"x\""
    );
    assert_fails!(
        edit(Edit::new().add("default", Params::builder().add("1", [1]))),
        Tensor,
        "twice"
    );
    assert_eq!((run.snapshot()?, handle.is_stale()), (before, false));
    Ok(())
}

fn a_tensor_in_the_callers_buffers_moves_to_new_ones(rig: &Rig) -> Result<()> {
    let engine = rig.engine();
    let (old, new) = (gpu::buffer(engine, &[0.0, 0.0, 1.0, 2.0]), gpu::buffer(engine, &[0.0; 6]));
    let mut params = Params::builder()
        .add_buffers("w", [2], gpu::range(&old, 0, 2), gpu::range(&old, 2, 2))
        .build(engine)?;
    let mut sgd = Optimizer::builder(Sgd::new(1.0).momentum(0.5)).build(&params)?;
    sgd.step(&mut params)?;
    let rows = [RowSource::Keep(1), RowSource::Zero, RowSource::Keep(0)];
    assert_fails!(sgd.edit(&mut params, Edit::new().rebuild("w", rows)), Tensor, "rebuild_buffers");
    sgd.edit(
        &mut params,
        Edit::new().rebuild_buffers("w", rows, gpu::range(&new, 0, 3), gpu::range(&new, 3, 3)),
    )?;
    sgd.step(&mut params)?;
    assert_eq!(gpu::read(engine, &new)?[..3], [-1.0, 0.0, -0.5]);
    Ok(())
}

fn a_tensor_in_slices_changes_its_length(rig: &Rig) -> Result<()> {
    let mut params = Params::builder().add_slices("w", [2]).build(rig.engine())?;
    let mut sgd = Optimizer::builder(Sgd::new(1.0).momentum(0.5)).build(&params)?;
    params.lend([(&mut [0.0; 2][..], &mut [1.0, 2.0][..])], |params| sgd.step(params))?;
    sgd.edit(&mut params, Edit::new().rebuild("w", [1, 1, 0]))?;
    let mut weights = [0.0; 3];
    params.lend([(&mut weights[..], &mut [0.0; 3][..])], |params| sgd.step(params))?;
    assert_eq!(weights, [-1.0, -1.0, -0.5]);
    Ok(())
}

fn tensors_between_neighbours_that_move_together_are_not_overwritten(rig: &Rig) -> Result<()> {
    for alignment in [Alignment::Vector, Alignment::CacheLine, Alignment::Page] {
        let lens = Vec::from_iter((0..40).map(|index| [4, 1, 16, 0, 63, 64, 2][index % 7]));
        let declared = Params::builder().alignment(alignment);
        let declared =
            (0..).zip(&lens).fold(declared, |all, (i, &len)| all.add(i.to_string(), [len]));
        let params = declared.build(rig.engine())?;
        let mut run = Run { optimizer: Optimizer::builder(Adam::new(0.1)).build(&params)?, params };
        let each = |run: &Run, name: &str| -> Result<_> {
            let moment = run.optimizer.read_moment(name, "exp_avg").wait()?;
            Ok([run.params.weights(name)?.read().wait()?, moment])
        };
        run.train(0..1)?;
        let mut want = (0..40).map(|i| each(&run, &i.to_string())).collect::<Result<Vec<_>>>()?;

        let edit = Edit::new().reset("1").reset("16").remove("30").rebuild("8", [RowSource::Zero]);
        run.optimizer.edit(&mut run.params, edit)?;
        for index in [1, 16] {
            want[index][1].fill(0.0);
        }
        want[8] = [vec![0.0], vec![0.0]];
        for (index, want) in want.iter().enumerate().filter(|&(index, _)| index != 30) {
            assert_eq!(&each(&run, &index.to_string())?, want, "{index} at {alignment:?}");
        }
    }
    Ok(())
}
