//! Edits that work in place, and edits in the caller's encoder.

use proptest::prelude::*;
use wgfuse::{AdaGrad, Adam, Edit, Optimizer, Precision, Result, RowSet, RowSource, Sgd, wgpu};

use super::{Run, ones, random, words};
use crate::{
    gpu,
    rig::{Rig, TIGHT, assert_same_bits, largest},
};

suite! {
    Any: [
        a_reset_moves_nothing_and_allocates_next_to_nothing,
        only_the_chosen_rows_and_state_are_reset,
        sources_in_memory_equal_listed_ones,
        a_bad_reset_changes_nothing,
    ],
    Wgpu: [
        recorded_edits_equal_submitted_ones,
        a_recorded_reset_waits_in_its_encoder,
        an_edit_that_moves_tensors_outlives_its_encoder,
        a_bad_recorded_edit_submits_nothing,
        a_refused_encoder_leaves_the_edit_unmade,
        wgpu_refuses_a_step_that_was_left_behind,
    ],
}

fn a_reset_moves_nothing_and_allocates_next_to_nothing(rig: &Rig) -> Result<()> {
    let (engine, lens) = (rig.fresh(), [1000, 100_000]);
    let builder = Optimizer::builder(AdaGrad::new(0.1).initial_accumulator_value(0.5)).average(0.5);
    let mut run = Run::new(&engine, &random(0, &lens), builder)?;
    let averages = run.train(1..3)?.averages()?;
    let [reset, other] = ["0", "1"].map(|name| run.optimizer.average(name).unwrap());
    let before = engine.counters().buffer_bytes;
    run.optimizer.edit(&mut run.params, Edit::new().reset("0"))?;
    assert!(engine.counters().buffer_bytes - before < 4000);

    assert_same_bits(&reset.read().wait()?, &run.weights()?[..1000]);
    assert_same_bits(&other.read().wait()?, &averages[1000..]);
    assert_eq!((run.counts()?, &run.moments("sum")?[..1000]), (vec![0, 2], &[0.5; 1000][..]));
    let averages = run.train(3..4)?.averages()?;
    assert_same_bits(&other.read().wait()?, &averages[1000..]);
    Ok(())
}

fn only_the_chosen_rows_and_state_are_reset(rig: &Rig) -> Result<()> {
    let shape = prop_oneof![
        (1..40_usize, 1..70_usize),
        (1400..1500_usize, 3..51_usize),
        (2..4_usize, TIGHT + 1..TIGHT + 9)
    ];
    let state = prop::sample::select(vec![Precision::F32, Precision::Bf16, Precision::Int8]);
    rig.for_all(
        32,
        (shape, state, 0..4, any::<bool>(), 2..9_usize),
        |((count, width), state, way, only_moments, gap)| {
            let builder = Optimizer::builder(Adam::new(0.1)).state("default", state).average(0.5);
            let mut run = Run::shaped(
                rig.engine(),
                &[vec![count, width]],
                &random(0, &[count * width]),
                builder,
            )?;
            let is_chosen = |row: usize| {
                [true, (count / gap..count / 2).contains(&row), row % gap == 1, row % gap != 1]
                    [way as usize]
            };
            let rows: RowSet = match way {
                0 => (..).into(),
                1 => (count / gap..count / 2).into(),
                2 => Vec::from_iter((0..count).rev().filter(|&row| is_chosen(row))).into(),
                _ => (&words(rig.engine(), (0..count).map(|row| is_chosen(row).into()))?).into(),
            };
            let state_of = |run: &Run| {
                Result::<_>::Ok([
                    run.moments("exp_avg")?,
                    run.moments("exp_avg_sq")?,
                    run.averages()?,
                    run.weights()?,
                ])
            };
            let before = state_of(run.train(1..3)?)?;
            let edit = if only_moments {
                Edit::new().reset_moments("0", rows)
            } else {
                Edit::new().reset_rows("0", rows)
            };
            run.optimizer.edit(&mut run.params, edit)?;

            let (got, least) = (state_of(&run)?, 1e-12 * largest(&before[1]));
            for (i, (&v, &old_v)) in got[1].iter().zip(&before[1]).enumerate() {
                let is_reset = is_chosen(i / width);
                let fresh = [0.0, v, before[if only_moments { 2 } else { 3 }][i], before[3][i]];
                let want = if is_reset { fresh } else { before.each_ref().map(|values| values[i]) };
                assert_eq!(got.each_ref().map(|values| values[i]), want, "[{i}]");
                // Where its block has other rows, 8 bits cannot say 0.
                assert!(if is_reset {
                    v == 0.0 || state == Precision::Int8 && v < least
                } else {
                    v == old_v
                });
            }
            assert_eq!(run.counts()?, [2]);
            Ok(())
        },
    );
    Ok(())
}

fn sources_in_memory_equal_listed_ones(rig: &Rig) -> Result<()> {
    let count = if rig.tight { TIGHT + 9 } else { 2000 };
    let source = |i: usize| match (i % 5, i * 7919 % count) {
        (0, _) => (RowSource::Zero, [u32::MAX, count as u32][i % 2]),
        (1, row) => (RowSource::Copy(row), row as u32 | 1 << 31),
        (_, row) => (RowSource::Keep(row), row as u32),
    };
    let (listed, encoded): (Vec<_>, Vec<_>) = (0..count + 77).map(source).unzip();
    let edits = [
        Edit::new().rebuild("0", listed),
        Edit::new().rebuild_from("0", &words(rig.engine(), encoded)?),
    ];
    let [want, got] = edits.map(|edit| {
        let builder =
            Optimizer::builder(Adam::new(0.1)).state("default", Precision::Int8).average(0.5);
        let mut run =
            Run::shaped(rig.engine(), &[vec![count, 3]], &random(0, &[3 * count]), builder)?;
        run.train(1..2)?;
        run.optimizer.edit(&mut run.params, edit)?;
        run.snapshot()
    });
    assert_eq!(got?, want?);
    Ok(())
}

fn a_bad_reset_changes_nothing(rig: &Rig) -> Result<()> {
    let shapes = [vec![2, 2], vec![]];
    let mut run =
        Run::shaped(rig.engine(), &shapes, &ones(&[4, 1]), Optimizer::builder(Adam::new(1.0)))?;
    let (before, wide) = (run.train(0..1)?.snapshot()?, run.params.weights("0")?);
    let mut edit = |edit: Edit| run.optimizer.edit(&mut run.params, edit);
    assert_fails!(
        edit(Edit::new().reset("1").reset_rows("0", [0, usize::MAX])),
        Tensor,
        "so no row"
    );
    assert_fails!(
        edit(Edit::new().reset_rows("0", std::ops::Range { start: 9, end: 1 })),
        Tensor,
        "no rows 9..1"
    );
    assert_fails!(edit(Edit::new().reset_moments("0", 1..3)), Tensor, "no row 2");
    assert_fails!(edit(Edit::new().reset("0").reset_rows("1", [0])), Tensor, "scalar");
    assert_fails!(edit(Edit::new().reset_rows("0", &wide)), Tensor, "its mask has shape [2, 2]");
    assert_fails!(edit(Edit::new().rebuild_from("0", &wide)), Tensor, "a source for each new row");
    assert_eq!(run.snapshot()?, before);
    Ok(())
}

fn small(rig: &Rig) -> Result<Run> {
    let builder = Optimizer::builder(Sgd::new(1.0).momentum(0.5)).average(0.5);
    let run = Run::new(rig.engine(), &[[1.0, 2.0]; 2], builder)?;
    run.set_gradients(&[[1.0, 4.0]; 2]).map(|()| run)
}

fn recorded_edits_equal_submitted_ones(rig: &Rig) -> Result<()> {
    const CHOOSE: &str = "
        @group(0) @binding(0) var<storage, read_write> sources: array<u32>;
        @compute @workgroup_size(1) fn main() { sources[0] = 1u; sources[1] = 0x80000000u; sources[2] = ~0u; }";
    let (engine, mut recorded, mut submitted) = (rig.engine(), small(rig)?, small(rig)?);
    let (sources, mut encoder) = (words(engine, [0; 3])?, gpu::encoder(engine));
    gpu::dispatch(engine, &mut encoder, CHOOSE, &[sources.binding()?]);
    let others =
        [Edit::new().reset("1"), Edit::new(), Edit::new().reset_rows("0", [0]).rebuild("1", [1])];
    for edit in [Edit::new().rebuild_from("0", &sources)].into_iter().chain(others.clone()) {
        recorded.optimizer.record(&mut encoder, &mut recorded.params)?;
        recorded.optimizer.record_edit(&mut encoder, &mut recorded.params, edit)?;
    }
    recorded.optimizer.record(&mut encoder, &mut recorded.params)?;
    let bound = recorded.optimizer.average("0")?;
    gpu::submit(engine, encoder);

    let listed =
        Edit::new().rebuild("0", [RowSource::Keep(1), RowSource::Copy(0), RowSource::Zero]);
    for edit in [listed].into_iter().chain(others) {
        submitted.optimizer.step(&mut submitted.params)?;
        submitted.optimizer.edit(&mut submitted.params, edit)?;
    }
    submitted.optimizer.step(&mut submitted.params)?;
    assert_eq!(bound.read().wait()?, submitted.averages()?[..3]);
    assert_eq!(recorded.snapshot()?, submitted.snapshot()?);
    Ok(())
}

fn a_recorded_reset_waits_in_its_encoder(rig: &Rig) -> Result<()> {
    let (mut run, mut encoder) = (small(rig)?, gpu::encoder(rig.engine()));
    run.optimizer.step(&mut run.params)?;
    run.optimizer.record_edit(&mut encoder, &mut run.params, Edit::new().reset("0"))?;
    assert_eq!(run.counts()?, [1, 1]);
    gpu::submit(rig.engine(), encoder);
    assert_eq!(run.counts()?, [0, 1]);
    Ok(())
}

fn an_edit_that_moves_tensors_outlives_its_encoder(rig: &Rig) -> Result<()> {
    let (Run { mut optimizer, mut params }, mut encoder) =
        (small(rig)?, gpu::encoder(rig.engine()));
    let old = params.weights("0")?;
    optimizer.record(&mut encoder, &mut params)?;
    let pending = old.read();
    optimizer.record_edit(&mut encoder, &mut params, Edit::new().rebuild("0", [1]))?;
    optimizer.record(&mut encoder, &mut params)?;
    drop(encoder);
    assert!(old.is_stale());
    assert_eq!(pending.wait()?, [1.0, 2.0]);
    assert_eq!(params.weights("0")?.read().wait()?, [-2.0]);
    Ok(())
}

fn a_bad_recorded_edit_submits_nothing(rig: &Rig) -> Result<()> {
    let (mut run, mut encoder) = (small(rig)?, gpu::encoder(rig.engine()));
    run.optimizer.record(&mut encoder, &mut run.params)?;
    let edit = Edit::new().rebuild("0", [2]);
    assert_fails!(run.optimizer.record_edit(&mut encoder, &mut run.params, edit), Tensor, "row");
    assert_eq!(run.counts()?, [0, 0]);
    gpu::submit(rig.engine(), encoder);
    assert_eq!(run.counts()?, [1, 1]);
    Ok(())
}

fn a_refused_encoder_leaves_the_edit_unmade(rig: &Rig) -> Result<()> {
    let (mut run, mut encoder) = (small(rig)?, gpu::encoder(rig.engine()));
    let gone = gpu::buffer(rig.engine(), &[0.0]);
    encoder.clear_buffer(&gone, 0, None);
    gone.destroy();
    let edit = Edit::new().rebuild("0", [1]);
    assert_fails!(
        run.optimizer.record_edit(&mut encoder, &mut run.params, edit),
        Device,
        "destroyed"
    );
    assert_eq!(run.train(0..2)?.snapshot()?, small(rig)?.train(0..2)?.snapshot()?);
    Ok(())
}

fn wgpu_refuses_a_step_that_was_left_behind(rig: &Rig) -> Result<()> {
    let overtakers: [fn(&mut Run) -> Result<()>; 3] = [
        |run| run.optimizer.edit(&mut run.params, Edit::new().rebuild("0", [1])),
        |run| run.optimizer.edit(&mut run.params, Edit::new()),
        |run| {
            let checkpoint = run.optimizer.checkpoint(&run.params).wait()?;
            run.optimizer.load(&mut run.params, &checkpoint)
        },
    ];
    for overtake in overtakers {
        let (mut run, mut encoder) = (small(rig)?, gpu::encoder(rig.engine()));
        run.optimizer.record(&mut encoder, &mut run.params)?;
        overtake(&mut run)?;
        let before = run.snapshot()?;
        let scope = rig.engine().wgpu().unwrap().0.push_error_scope(wgpu::ErrorFilter::Validation);
        gpu::submit(rig.engine(), encoder);
        assert!(pollster::block_on(scope.pop()).unwrap().to_string().contains("destroyed"));
        assert_eq!(run.snapshot()?, before);
    }
    Ok(())
}
