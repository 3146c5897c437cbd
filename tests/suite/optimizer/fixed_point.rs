use wgfuse::{
    Adam, Edit, LossScale, Optimizer, Params, Precision, Result, Sgd, Tensor, check::Random,
    stateless::Call,
};

use super::{Run, every_rule, in_precisions, random};
use crate::{
    gpu,
    rig::{Rig, TIGHT, assert_same_bits},
};

suite! {
    Kernels: [steps_are_those_of_the_same_numbers_in_f32,],
    Any: [
        an_overflow_skips_the_step_under_any_scale,
        they_survive_an_edit_and_a_checkpoint,
        a_unit_is_required,
    ],
    Host: [a_prepared_step_takes_slices_of_them,],
    Wgpu: [scattered_sums_are_exact_and_never_wrap,],
}

fn fixed(rig: &Rig, lens: &[usize], optimizer: wgfuse::OptimizerBuilder) -> Result<Run> {
    let shapes = Vec::from_iter(lens.iter().map(|&len| vec![len]));
    let tensors = (in_precisions(Precision::F32, Precision::I32), &*shapes);
    Run::declared(rig.engine(), tensors, &random(1, lens), optimizer)
}

fn steps_are_those_of_the_same_numbers_in_f32(rig: &Rig) -> Result<()> {
    let [adamw, _, sgd, _, _, lamb, ..] = every_rule();
    let lens = [1, 37, TIGHT + 5];
    for rule in [adamw, sgd, lamb] {
        let optimizer = Optimizer::builder(rule)
            .loss_scale(LossScale::fixed(1e6))
            .clip_norm(9.0)
            .zero_gradients(true);
        let mut plain = Run::new(rig.engine(), &random(1, &lens), optimizer.clone())?;
        let (mut run, mut draws) = (fixed(rig, &lens, optimizer)?, Random::new(2));
        for _ in 0..2 {
            let whole = |len| Vec::from_iter(draws.normal(len).iter().map(|g| (1e6 * g).round()));
            let gradients = lens.map(whole);
            run.step(&gradients).and_then(|()| plain.step(&gradients))?;
        }
        super::assert_weights_close(&run.weights()?, &plain.weights()?, 1e-6);
        assert!(run.gradients()?.iter().all(|&g| g == 0.0));
    }
    Ok(())
}

fn an_overflow_skips_the_step_under_any_scale(rig: &Rig) -> Result<()> {
    for (scale, next) in
        [(LossScale::fixed(64.0), 64.0), (LossScale::dynamic().initial(64.0), 32.0)]
    {
        let mut run = fixed(rig, &[3, 70], Optimizer::builder(Adam::new(0.1)).loss_scale(scale))?;
        let (before, mut last) = (run.weights()?, vec![-2_147_483_520.0; 70]);
        last[69] = 3e9;
        run.step(&[vec![0.4, 1.5, -2.6], last])?;
        let read = run.gradients()?;
        assert_eq!(
            [&read[..4], &read[72..]].concat(),
            [0.0, 2.0, -3.0, -2_147_483_520.0, f32::INFINITY]
        );
        let report = run.optimizer.report().wait()?;
        assert_eq!((report.skipped, report.loss_scale), (1, next));
        assert_same_bits(&run.weights()?, &before);
    }
    Ok(())
}

fn they_survive_an_edit_and_a_checkpoint(rig: &Rig) -> Result<()> {
    let mut run =
        fixed(rig, &[3], Optimizer::builder(Sgd::new(1.0)).loss_scale(LossScale::fixed(8.0)))?;
    run.set_gradients(&[[1.0, f32::NAN, -5.0]])?;
    run.optimizer.edit(&mut run.params, Edit::new().rebuild("0", [2, 1]))?;
    assert_eq!(run.gradients()?, [-5.0, f32::INFINITY]);

    let saved = run.optimizer.checkpoint(&run.params).wait()?;
    let mut params = saved.params().build(rig.engine())?;
    let mut run = Run { optimizer: Optimizer::from_checkpoint(&mut params, &saved)?, params };
    assert_eq!(run.params.gradient("0")?.precision(), Precision::I32);
    run.step(&[[f32::NAN, 0.0]])?;
    assert_eq!(run.optimizer.report().wait()?.skipped, 1);
    Ok(())
}

fn a_unit_is_required(rig: &Rig) -> Result<()> {
    let sgd = Optimizer::builder(Sgd::new(1.0).momentum(0.5));
    assert_fails!(fixed(rig, &[1], sgd.clone()), Setting, "loss_scale must be set");
    let mut run = fixed(rig, &[1], sgd.clone().loss_scale(LossScale::dynamic()))?;
    assert_fails!(run.optimizer.set_loss_scale(LossScale::fixed(1.0)), Setting, "i32");

    let mut plain = Run::new(rig.engine(), &[[1.0]], sgd.clone())?;
    let added =
        Edit::new().add("default", in_precisions(Precision::F32, Precision::I32).add("x", [1]));
    assert_fails!(plain.optimizer.edit(&mut plain.params, added), Setting, "loss_scale");
    assert_fails!(
        sgd.clone().state("default", Precision::I32).build(&plain.params),
        Setting,
        "i32"
    );
    assert_fails!(sgd.half_copy("default", Precision::I32).build(&plain.params), Setting, "i32");
    let weights = Params::builder().weight_precision(Precision::I32).add("w", [1]);
    assert_fails!(weights.build(rig.engine()), Tensor, "weights of i32");
    Ok(())
}

fn a_prepared_step_takes_slices_of_them(rig: &Rig) -> Result<()> {
    let tensors = in_precisions(Precision::F32, Precision::I32).add("w", [2]);
    let (mut sgd, mut w) =
        (Optimizer::builder(Sgd::new(1.0)).prepare(rig.engine(), tensors)?, [1.0_f32; 2]);
    let mut step = |sums: [i32; 2], scale: Option<f32>, norm: Option<f32>| {
        let mut call = Call::new(&[0]);
        call.tensor(&mut w[..], &sums[..], [0.0; 0]);
        scale.map(|scale| call.scale(scale));
        norm.map(|norm| call.norm(norm));
        sgd.step(call)
    };
    assert_fails!(step([4, -8], None, None), Setting, "loss_scale");
    assert_fails!(step([4, -8], Some(16.0), Some(1.0)), Setting, "norm");
    step([4, i32::MIN], Some(16.0), None)?;
    step([4, -8], Some(16.0), None)?;
    assert_eq!(w, [0.75, 1.5]);
    Ok(())
}

fn scattered_sums_are_exact_and_never_wrap(rig: &Rig) -> Result<()> {
    let engine = rig.engine();
    // Each of 64 threads adds one value to each sum, and then another.
    let (most, infinity) = (2_f32.powi(25), f32::INFINITY);
    let cases = [
        ([2.6, -0.4], 192.0),
        ([most - 2.0, 0.0], 64.0 * (most - 2.0)),
        ([-most, 0.0], infinity),
        // It would wrap all the way round to 0, or come back within range.
        ([2.0 * most, 0.0], infinity),
        ([2e9, 2e9], infinity),
        ([f32::NAN, 1.0], infinity),
        ([1.0, -3e9], infinity),
    ];
    let params =
        in_precisions(Precision::F32, Precision::I32).add("w", [cases.len()]).build(engine)?;
    let values = Tensor::zeros(engine, "values", [cases.len(), 2])?;
    values.write(cases.map(|(pair, _)| pair).as_flattened())?;
    let shader = wgfuse::scatter_wgsl("sum")?
        + "@group(0) @binding(0) var<storage, read_write> sum: array<atomic<i32>>;
           @group(0) @binding(1) var<storage, read> values: array<f32>;
           @compute @workgroup_size(64) fn main() {
               for (var i = 0u; i < arrayLength(&values); i++) { scatter_sum(i / 2, values[i]); }
           }";
    let (mut encoder, sums) = (gpu::encoder(engine), params.gradient("w")?);
    gpu::dispatch(engine, &mut encoder, &shader, &[sums.binding()?, values.binding()?]);
    gpu::submit(engine, encoder);
    assert_eq!(sums.read().wait()?, cases.map(|(_, sum)| sum));
    assert_fails!(wgfuse::scatter_wgsl("a.b"), Setting, "a name");
    Ok(())
}
