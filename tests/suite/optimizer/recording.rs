use wgfuse::{AdaGrad, AdamW, LossScale, Optimizer, Params, Result, Schedule, Sgd};

use super::{Run, ones, random};
use crate::{
    gpu,
    rig::{Rig, TIGHT},
};

suite! {
    Wgpu: [
        three_hundred_steps_in_one_encoder_equal_three_hundred_submits,
        a_dropped_encoder_changes_nothing,
        the_callers_shaders_bind_every_piece_and_the_scale,
        a_step_costs_the_same_however_many_tensors_there_are,
    ],
}

const BACKWARD: &str = "
    @group(0) @binding(0) var<storage, read> weights: array<f32>;
    @group(0) @binding(1) var<storage, read_write> gradient: array<f32>;
    @group(0) @binding(2) var<storage, read> scale: f32;
    @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) thread: u32) {
        for (var i = thread; i < arrayLength(&weights); i += 64) { gradient[i] = scale * weights[i]; }
    }";

fn three_hundred_steps_in_one_encoder_equal_three_hundred_submits(rig: &Rig) -> Result<()> {
    let (engine, lens) = (rig.engine(), [70, 5]);
    let [recorded, submitted] = [true, false].map(|records| {
        let mut run = Run::new(
            engine,
            &random(0, &lens),
            Optimizer::builder(AdamW::new(0.01)).clip_norm(1.0),
        )?;
        run.set_gradients(&random(1, &lens))?;
        let mut encoder = gpu::encoder(engine);
        for step in 0..300 {
            run.optimizer.set_lr_factor(Schedule::cosine(300).warm_up(20).factor(step))?;
            if step == 200 {
                run.optimizer
                    .set_rule("default", AdaGrad::new(0.1).initial_accumulator_value(1.0))?;
            }
            let excluded = (step % 7 == 0).then_some("1");
            match records {
                true => run.optimizer.record_except(&mut encoder, &mut run.params, excluded)?,
                false => run.optimizer.step_except(&mut run.params, excluded)?,
            }
        }
        gpu::submit(engine, encoder);
        assert_eq!(run.counts()?, [100, 86]);
        run.snapshot()
    });
    assert_eq!(recorded?, submitted?);
    Ok(())
}

fn a_dropped_encoder_changes_nothing(rig: &Rig) -> Result<()> {
    let builder =
        Optimizer::builder(AdamW::new(0.1)).loss_scale(LossScale::dynamic().growth(2.0, 1));
    let [dropped, unbroken] = [true, false].map(|drops| {
        let mut run =
            Run::new(rig.engine(), &random(0, &[9, 2]), builder.clone().zero_gradients(true))?;
        run.train(1..3)?.set_gradients(&ones(&[9, 2]))?;
        if drops {
            let before = run.snapshot()?;
            run.optimizer.record_except(&mut gpu::encoder(rig.engine()), &mut run.params, ["1"])?;
            assert_eq!((run.snapshot()?, run.gradients()?), (before, vec![1.0; 11]));
        }
        run.train(3..4)?.snapshot()
    });
    assert_eq!(dropped?, unbroken?);
    Ok(())
}

fn the_callers_shaders_bind_every_piece_and_the_scale(rig: &Rig) -> Result<()> {
    let (engine, shapes) = (rig.engine(), [vec![3], vec![0], vec![TIGHT / 4, 7], vec![2, 2]]);
    let builder =
        Optimizer::builder(Sgd::new(0.25)).loss_scale(LossScale::dynamic().growth(2.0, 1));
    let mut run = Run::shaped(engine, &shapes, &ones(&[3, 0, TIGHT / 4 * 7, 4]), builder)?;
    let (mut encoder, scale) = (gpu::encoder(engine), run.optimizer.loss_scale());
    for _ in 0..2 {
        for (name, shape) in run.params.tensors() {
            let (weights, gradients) =
                (run.params.weights(name)?.pieces()?, run.params.gradient(name)?.pieces()?);
            let len: usize = shape.iter().product();
            assert_eq!(weights.len(), if rig.tight { len.div_ceil(TIGHT) } else { len.min(1) });
            for (weights, gradient) in weights.iter().zip(&gradients) {
                assert_eq!(weights.elements(), gradient.elements());
                assert!(weights.offset() % 256 == 0 && weights.elements().start % 7 == 0);
                gpu::dispatch(
                    engine,
                    &mut encoder,
                    BACKWARD,
                    &[weights.binding(), gradient.binding(), scale.binding()?],
                );
            }
        }
        run.optimizer.record(&mut encoder, &mut run.params)?;
    }
    gpu::submit(engine, encoder);
    assert_eq!(run.weights()?, vec![0.5625; TIGHT / 4 * 7 + 7]);
    Ok(())
}

fn a_step_costs_the_same_however_many_tensors_there_are(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    let costs = [(1, 10), (1000, 60), (3, TIGHT)].map(|(tensors, len)| {
        let names = (0..tensors).map(|index: usize| index.to_string());
        let mut params =
            names.fold(Params::builder(), |all, name| all.add(name, [len])).build(&engine).unwrap();
        let mut adamw = Optimizer::builder(AdamW::new(0.1)).build(&params).unwrap();
        let before = engine.counters();
        adamw.step(&mut params).unwrap();
        let after = engine.counters();
        assert_eq!(
            (after.pipeline_misses, after.bind_groups),
            (before.pipeline_misses, before.bind_groups)
        );
        assert_eq!(after.submits, before.submits + 1);
        assert!(after.buffer_bytes - before.buffer_bytes <= 256);
        after.update_dispatches - before.update_dispatches
    });
    assert_eq!(costs, [1, 1, if rig.tight { 3 } else { 1 }]);
    Ok(())
}
