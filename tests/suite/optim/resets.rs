//! Edits that work in place, and edits in the caller's encoder.

use std::{sync::mpsc, thread};

use proptest::prelude::*;
use wgfuse::{
    AdaGrad, Adam, Dictionary, Edit, LossScale, Optimizer, Params, Precision, Result, RowSet,
    RowSource, Scorer, Sgd, Tensor,
    stateless::{Call, Memory},
    wgpu,
};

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
        nothing_runs_ahead_of_recorded_work,
        an_edit_whose_encoder_is_dropped_is_undone,
        an_edit_that_wgpu_refuses_is_undone,
        a_refused_edit_is_found_while_another_thread_holds_its_callback,
        a_load_first_learns_whether_an_edit_ran,
        an_undo_reports_settings_that_no_longer_fit,
        a_step_submitted_out_of_turn_is_reported,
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

fn nothing_runs_ahead_of_recorded_work(rig: &Rig) -> Result<()> {
    let (engine, Run { mut optimizer, mut params }) = (rig.engine(), small(rig)?);
    let (checkpoint, prune) =
        (optimizer.checkpoint(&params).wait()?, Edit::new().rebuild("0", [1]));
    let (mut other, mut encoder) =
        (Optimizer::builder(Sgd::new(1.0)).build(&params)?, gpu::encoder(engine));
    optimizer.record(&mut encoder, &mut params)?;
    assert_fails!(optimizer.edit(&mut params, prune.clone()), Stale, "still in an encoder");
    assert_fails!(other.edit(&mut params, prune.clone()), Stale, "still in an encoder");
    assert_fails!(optimizer.load(&mut params, &checkpoint), Stale, "still in an encoder");

    let atoms = Params::builder().add("atoms", [2, 1]);
    optimizer.record_edit(&mut encoder, &mut params, prune.add("default", atoms))?;
    assert_fails!(optimizer.step(&mut params), Stale, "submit its encoder");
    assert_fails!(params.weights("0")?.write(&[0.0]), Stale, "submit its encoder");
    assert_fails!(params.weights("0")?.read().wait(), Stale, "submit its encoder");
    assert_fails!(optimizer.read_average("0").wait(), Stale, "submit its encoder");
    assert_fails!(optimizer.write_step_count("0", 1), Stale, "submit its encoder");
    assert_fails!(optimizer.checkpoint(&params).wait(), Stale, "submit its encoder");
    assert_fails!(optimizer.set_average(None), Stale, "submit its encoder");
    let (weights, gradient) = (params.weights("1")?, params.gradient("1")?);
    let dictionary = Dictionary::over(&params.weights("atoms")?).build(engine)?;
    assert_fails!(Scorer::by_value(1).search_row(&dictionary, &[1.0]), Stale, "submit its encoder");
    let mut prepared =
        Optimizer::builder(Sgd::new(1.0)).prepare(engine, Params::builder().add("w", [2]))?;
    let call = || {
        let mut call = Call::new(&[0]);
        call.tensor(&weights, &gradient, None::<Memory>);
        call
    };
    assert_fails!(prepared.step(call()), Stale, "submit its encoder");
    gpu::submit(engine, encoder);

    let mut encoder = gpu::encoder(engine);
    prepared.record(&mut encoder, call())?;
    assert_fails!(optimizer.edit(&mut params, Edit::new()), Stale, "still in an encoder");
    drop(encoder);

    // A submit is known at once, and so is a drop.
    optimizer.record(&mut gpu::encoder(engine), &mut params)?;
    optimizer.edit(&mut params, Edit::new().remove("1"))?;
    assert_eq!(params.weights("0")?.read().wait()?, [-2.0]);
    Ok(())
}

fn an_edit_whose_encoder_is_dropped_is_undone(rig: &Rig) -> Result<()> {
    let (mut run, mut unbroken) = (small(rig)?, small(rig)?);
    let (old, mut encoder) = (run.params.weights("0")?, gpu::encoder(rig.engine()));
    for edit in [Edit::new().rebuild("0", [1]), Edit::new().remove("1")] {
        run.optimizer.record_edit(&mut encoder, &mut run.params, edit)?;
        run.optimizer.record(&mut encoder, &mut run.params)?;
    }
    let new = run.params.weights("0")?;
    drop(encoder);
    assert_fails!(new.read().wait(), Stale, "never ran");
    assert_fails!(new.pieces(), Stale, "next step, edit or load undoes it");
    for Run { optimizer, .. } in [&mut run, &mut unbroken] {
        optimizer.set_rule("default", Adam::new(0.1))?;
        optimizer.set_loss_scale(LossScale::dynamic())?;
        optimizer.set_lr_factor(0.5)?;
        optimizer.set_frozen(["0"], true)?;
    }
    assert_fails!(run.optimizer.step(&mut run.params), Stale, "back as they were");
    assert!(new.is_stale() && !old.is_stale());
    assert_fails!(new.read().wait(), Stale, "ask for its tensors again");
    assert_eq!(run.train(0..2)?.snapshot()?, unbroken.train(0..2)?.snapshot()?);
    Ok(())
}

/// Submits an edit that wgpu refuses. That is not known until the device is next polled.
fn submit_refused(run: &mut Run, mut encoder: wgpu::CommandEncoder, edit: Edit) -> Result<()> {
    let engine = run.params.engine().clone();
    let (device, queue) = engine.wgpu().unwrap();
    let scope = device.push_error_scope(wgpu::ErrorFilter::Validation);
    let gone = gpu::buffer(&engine, &[0.0]);
    encoder.clear_buffer(&gone, 0, None);
    run.optimizer.record_edit(&mut encoder, &mut run.params, edit)?;
    let commands = encoder.finish();
    gone.destroy();
    queue.submit([commands]);
    assert!(pollster::block_on(scope.pop()).is_some());
    Ok(())
}

fn refused(rig: &Rig, edit: Edit) -> Result<Run> {
    let mut run = small(rig)?;
    submit_refused(&mut run, gpu::encoder(rig.engine()), edit).map(|()| run)
}

fn an_edit_that_wgpu_refuses_is_undone(rig: &Rig) -> Result<()> {
    let reads: [fn(&Run) -> Result<()>; 6] = [
        |run| run.optimizer.checkpoint(&run.params).wait().map(drop),
        |run| run.params.weights("1")?.read().wait().map(drop),
        |run| run.optimizer.read_moment("1", "momentum_buffer").wait().map(drop),
        |run| run.optimizer.read_step_count("1").wait().map(drop),
        |run| {
            let atoms =
                Dictionary::over(&run.params.weights("atoms")?).build(run.params.engine())?;
            Scorer::by_value(1).search_row(&atoms, &[1.0, 1.0]).map(drop)
        },
        |run| {
            let atoms = Dictionary::over(&Tensor::zeros(run.params.engine(), "atoms", [1, 2])?)
                .build(run.params.engine())?;
            Scorer::by_value(1).search_tensor(&atoms, &run.params.weights("1")?).map(drop)
        },
    ];
    let unbroken = small(rig)?.train(0..2)?.snapshot()?;
    for read in reads {
        let atoms = Params::builder().add("atoms", [1, 2]);
        let mut run = refused(rig, Edit::new().rebuild("0", [1]).add("default", atoms))?;
        assert_fails!(read(&run), Stale, "never ran");
        assert_fails!(run.optimizer.step(&mut run.params), Stale, "back as they were");
        assert_eq!(run.train(0..2)?.snapshot()?, unbroken);
    }
    Ok(())
}

fn a_refused_edit_is_found_while_another_thread_holds_its_callback(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    let (device, _) = engine.wgpu().unwrap();
    let mut run = Run::new(&engine, &[[1.0, 2.0]], Optimizer::builder(Sgd::new(1.0)))?;
    let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let ahead = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 8,
        usage: wgpu::BufferUsages::MAP_READ,
        mapped_at_creation: false,
    });
    let encoder = gpu::encoder(&engine);
    encoder.map_buffer_on_submit(&ahead, wgpu::MapMode::Read, .., move |_| {
        enter.send(()).unwrap();
        _ = released.recv();
    });
    submit_refused(&mut run, encoder, Edit::new().rebuild("0", [1, 0]))?;

    let read = thread::scope(|scope| {
        scope.spawn(|| device.poll(wgpu::PollType::wait_indefinitely()));
        let _release = release;
        entered.recv().unwrap();
        run.params.weights("0")?.read().wait()
    });
    assert_fails!(read, Stale, "never ran");
    Ok(())
}

fn a_load_first_learns_whether_an_edit_ran(rig: &Rig) -> Result<()> {
    let mut saved = small(rig)?;
    saved.optimizer.set_lr_factor(0.5)?;
    saved.train(0..2)?;
    let checkpoint = saved.optimizer.checkpoint(&saved.params).wait()?;
    let swap = || Edit::new().rebuild("0", [1, 0]);

    let mut run = refused(rig, swap())?;
    assert_fails!(Optimizer::from_checkpoint(&mut run.params, &checkpoint), Stale, "never ran");

    let mut run = refused(rig, swap())?;
    let second = Optimizer::builder(Sgd::new(1.0)).build(&run.params);
    let loaded = second.and_then(|mut second| second.load(&mut run.params, &checkpoint));
    assert_fails!(loaded, Stale, "never ran");

    let mut run = refused(rig, swap())?;
    assert_fails!(run.optimizer.load(&mut run.params, &checkpoint), Stale, "back as they were");
    assert_eq!(run.train(0..2)?.snapshot()?, small(rig)?.train(0..2)?.snapshot()?);

    let mut encoder = gpu::encoder(rig.engine());
    run.optimizer.record_edit(&mut encoder, &mut run.params, swap())?;
    rig.engine().wgpu().unwrap().1.submit([encoder.finish()]);
    run.optimizer.load(&mut run.params, &checkpoint)?;
    assert_eq!(run.train(2..4)?.snapshot()?, saved.train(2..4)?.snapshot()?);
    Ok(())
}

fn an_undo_reports_settings_that_no_longer_fit(rig: &Rig) -> Result<()> {
    let mut params = Params::builder().add("a", [1, 2]).add("b", [1, 3]).build(rig.engine())?;
    let mut optimizer = Optimizer::builder(Sgd::new(1.0)).build(&params)?;
    let mut encoder = gpu::encoder(rig.engine());
    optimizer.record_edit(&mut encoder, &mut params, Edit::new().remove("b"))?;
    optimizer.set_column_scales("default", [1.0, 2.0])?;
    drop(encoder);
    assert_fails!(optimizer.step(&mut params), Stale, "back as they were before it, and settings");
    params.gradient("b")?.write(&[1.0; 3])?;
    optimizer.step(&mut params)?;
    assert_eq!(params.weights("b")?.read().wait()?, [-1.0; 3]);
    Ok(())
}

fn a_step_submitted_out_of_turn_is_reported(rig: &Rig) -> Result<()> {
    for (step_is_first, resumes) in [(true, false), (false, false), (true, true)] {
        let (engine, Run { mut optimizer, mut params }) = (rig.engine(), small(rig)?);
        let checkpoint = optimizer.checkpoint(&params).wait()?;
        let [mut first, mut second] = [(); 2].map(|()| gpu::encoder(engine));
        if step_is_first {
            optimizer.record(&mut first, &mut params)?;
            optimizer.record_edit(&mut second, &mut params, Edit::new().remove("1"))?;
        } else {
            optimizer.record_edit(&mut first, &mut params, Edit::new().remove("1"))?;
            optimizer.record(&mut second, &mut params)?;
        }
        engine.wgpu().unwrap().1.submit([second.finish(), first.finish()]);
        if resumes {
            assert_fails!(Optimizer::from_checkpoint(&mut params, &checkpoint), Stale, "was lost");
        } else {
            assert_fails!(optimizer.step(&mut params), Stale, "out of turn");
        }
        optimizer.step(&mut params)?;
    }
    Ok(())
}
