//! What serves an app or a framework that has its own backward pass.

use wgfuse::{
    ActiveRows, Adam, Edit, LossScale, Optimizer, Params, Precision, Result, Sgd, Tensor,
    check::Random, stateless::Call, wgpu::BufferUsages,
};

use super::{Run, in_precisions, random};
use crate::{
    gpu,
    rig::{Rig, TIGHT},
};

suite! {
    Kernels: [rows_with_a_gradient_step_as_under_their_mask,],
    Any: [
        any_bit_but_the_sign_makes_a_row_active,
        a_tensor_is_cleared_where_it_lies,
        tensors_may_share_a_gradient_that_is_only_read,
    ],
    Gpu: [gradients_that_are_only_read_may_overlap_in_part,],
    Wgpu: [
        a_clear_is_recorded_in_its_turn,
        a_model_is_bound_whole,
        a_prepared_step_submits_once,
        a_warm_optimizer_compiles_nothing,
        gradients_in_one_buffer_are_measured_together,
    ],
}

fn rows_with_a_gradient_step_as_under_their_mask(rig: &Rig) -> Result<()> {
    let shapes =
        [vec![70], vec![333, 3], vec![90, 2, 401], vec![2, TIGHT + 7], vec![0, 4], vec![3, 0]];
    for precision in [Precision::F32, Precision::F16, Precision::I32] {
        // A row that is longer than a binding cannot be packed.
        let shapes = Vec::from_iter(
            shapes.iter().filter(|it| precision != Precision::F16 || it[0] != 2).cloned(),
        );
        let lens = Vec::from_iter(shapes.iter().map(|shape| shape.iter().product::<usize>()));
        let optimizer = Optimizer::builder(Adam::new(0.1))
            .loss_scale(LossScale::fixed(4.0))
            .zero_gradients(true);
        let [found, masked] = [(); 2].map(|()| {
            let tensors = (in_precisions(Precision::F32, precision), &*shapes);
            Run::declared(rig.engine(), tensors, &random(1, &lens), optimizer.clone())
        });
        let (mut found, mut masked, mut draws) = (found?, masked?, Random::new(2));
        for _ in 0..3 {
            let (mut by_gradient, mut by_mask) = (ActiveRows::new(), ActiveRows::new());
            for (index, shape) in shapes.iter().enumerate() {
                let (name, width) = (index.to_string(), shape[1..].iter().product::<usize>());
                let (flags, mut gradient) = (draws.integers(shape[0], 1), vec![-0.0; lens[index]]);
                // An active row has one number that is not 0: its first or its last.
                for (row, &flag) in gradient.chunks_mut(width.max(1)).zip(&flags) {
                    row[if flag < 0.0 { 0 } else { width - 1 }] = 3.0 * flag;
                }
                [&found, &masked]
                    .iter()
                    .try_for_each(|run| run.params.gradient(&name)?.write(&gradient))?;
                let mask = Tensor::zeros(rig.engine(), "mask", [shape[0]])?;
                mask.write(&flags)?;
                // The first has a mask in both runs, so that both kinds meet in one step.
                by_gradient = match index {
                    0 => by_gradient.mask([&name], &mask),
                    _ => by_gradient.with_gradient([&name]),
                };
                by_mask = by_mask.mask([&name], &mask);
            }
            found.optimizer.step_rows(&mut found.params, &by_gradient)?;
            masked.optimizer.step_rows(&mut masked.params, &by_mask)?;
        }
        assert_eq!(found.snapshot()?, masked.snapshot()?, "{precision}");
        assert!(found.gradients()?.iter().all(|&g| g == 0.0));
    }
    Ok(())
}

fn any_bit_but_the_sign_makes_a_row_active(rig: &Rig) -> Result<()> {
    let sgd = Optimizer::builder(Sgd::new(1.0).weight_decay(0.5));
    let mut run = Run::new(rig.engine(), &[[2.0; 4]], sgd.clone())?;
    run.set_gradients(&[[0.0, -0.0, f32::from_bits(1), f32::NAN]])?;
    run.optimizer.step_rows(&mut run.params, &ActiveRows::new().with_gradient(["0"]))?;
    assert!(matches!(run.weights()?[..], [2.0, 2.0, 1.0, last] if last.is_nan()));

    // The mark of an overflow is the sign alone.
    let tensors = in_precisions(Precision::F32, Precision::I32).add("w", [2]);
    let params = tensors.clone().build(rig.engine())?;
    let mut prepared = sgd.loss_scale(LossScale::fixed(2.0)).prepare(rig.engine(), tensors)?;
    params.gradient("w")?.write(&[0.0, f32::INFINITY])?;
    let mut call = Call::new(&[0]);
    call.with_gradient(&params.weights("w")?, &params.gradient("w")?, [0.0; 0]);
    prepared.step(call)?;
    assert!(prepared.report().wait()?.last_skipped);
    Ok(())
}

fn a_tensor_is_cleared_where_it_lies(rig: &Rig) -> Result<()> {
    let (shapes, lens) = ([vec![3], vec![TIGHT + 3], vec![3]], [3, TIGHT + 3, 3]);
    let tensors = (in_precisions(Precision::F32, Precision::F16), &shapes[..]);
    let ones = super::ones(&lens);
    let mut run = Run::declared(
        rig.engine(),
        tensors,
        &ones,
        Optimizer::builder(Sgd::new(1.0)).average(0.5),
    )?;
    run.set_gradients(&ones)?;
    let (weights, average) = (run.params.weights("1")?, run.optimizer.average("1")?);
    weights.clear().and_then(|()| run.params.gradient("1")?.clear())?;
    let wanted = [&[1.0; 3][..], &vec![0.0; TIGHT + 3], &[1.0; 3]].concat();
    assert!(run.weights()? == wanted && run.gradients()? == wanted);
    assert!(average.read().wait()?.iter().all(|&it| it == 0.0), "it follows, as after a write");
    run.optimizer.edit(&mut run.params, Edit::new().remove("0"))?;
    assert_fails!(weights.clear(), Stale, "has moved");
    Ok(())
}

fn a_clear_is_recorded_in_its_turn(rig: &Rig) -> Result<()> {
    let engine = rig.engine();
    for usage in [gpu::USAGE, BufferUsages::STORAGE | BufferUsages::COPY_SRC] {
        let (buffer, mut encoder) =
            (gpu::buffer_with(engine, &[1.0; 5], usage), gpu::encoder(engine));
        Tensor::from_buffer(engine, "x", [3], gpu::range(&buffer, 1, 3))?
            .record_clear(&mut encoder)?;
        assert_eq!(gpu::read(engine, &buffer)?, [1.0; 5]);
        gpu::submit(engine, encoder);
        assert_eq!(gpu::read(engine, &buffer)?, [1.0, 0.0, 0.0, 0.0, 1.0]);
    }
    Ok(())
}

fn tensors_may_share_a_gradient_that_is_only_read(rig: &Rig) -> Result<()> {
    let len = TIGHT + 9;
    let tensors = Params::builder().add("a", [len]).add("b", [len]);
    // The gradient lies between the weights, in their buffer.
    let memory =
        Params::builder().add("a", [len]).add("g", [len]).add("b", [len]).build(rig.engine())?;
    let [a, g, b] = ["a", "g", "b"].map(|name| memory.weights(name).unwrap());
    let gradient = Random::new(1).integers(len, 9);
    g.write(&gradient)?;
    let step = |zeroes, [first, second]: [&Tensor; 2]| {
        let sgd = Optimizer::builder(Sgd::new(1.0)).skip_non_finite(true).zero_gradients(zeroes);
        let mut call = Call::new(&[0, 0]);
        call.tensor(&a, first, [0.0; 0]).tensor(&b, second, [0.0; 0]);
        sgd.prepare(rig.engine(), tensors.clone())?.step(call)
    };
    assert_fails!(step(true, [&g, &g]), Tensor, "overlapping the gradient");
    assert_fails!(step(false, [&g, &a]), Tensor, "overlapping");
    step(false, [&g, &g])?;
    let wanted = Vec::from_iter(gradient.iter().map(|g| -g));
    assert!(
        a.read().wait()? == wanted && b.read().wait()? == wanted && g.read().wait()? == gradient
    );
    Ok(())
}

fn gradients_that_are_only_read_may_overlap_in_part(rig: &Rig) -> Result<()> {
    let range = gpu::ranges(rig.engine(), &[1.0, 2.0, 3.0, 4.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    let tensors = Params::builder().add("long", [4]).add("short", [1]);
    let mut sgd = Optimizer::builder(Sgd::new(1.0)).prepare(rig.engine(), tensors)?;
    let mut step = |short| {
        let mut call = Call::new(&[0, 0]);
        call.tensor(range(4, 4), range(0, 4), [0.0; 0]).tensor(
            range(short, 1),
            range(1, 1),
            [0.0; 0],
        );
        sgd.step(call)
    };
    // These weights are past the short gradient, but within the long one.
    assert_fails!(step(3), Tensor, "overlapping the gradient of \"long\"");
    step(8)?;
    let weights = Tensor::from_buffer(rig.engine(), "weights", [5], range(4, 5))?;
    assert_eq!(weights.read().wait()?, [-1.0, -2.0, -3.0, -4.0, -2.0]);
    Ok(())
}

fn a_model_is_bound_whole(rig: &Rig) -> Result<()> {
    let (engine, lens) = (rig.engine(), [3, 70, 0, 1, 129, 5, 2, 9, 4, 1]);
    let mut run = Run::new(engine, &random(1, &lens), Optimizer::builder(Sgd::new(1.0)))?;
    let (whole, mut body) = (run.params.whole()?, String::new());
    for (index, len) in lens.iter().enumerate() {
        let wgfuse::Offsets { weights, gradient, .. } = whole.offsets(&index.to_string())?;
        body += &format!(
            "for (var i = 0u; i < {len}; i++) {{ g[{gradient} + i] = w[{weights} + i]; }}"
        );
    }
    let shader = format!(
        "@group(0) @binding(0) var<storage, read> w: array<f32>;
         @group(0) @binding(1) var<storage, read_write> g: array<f32>;
         @compute @workgroup_size(1) fn main() {{ {body} }}"
    );
    let mut encoder = gpu::encoder(engine);
    gpu::dispatch(
        engine,
        &mut encoder,
        &shader,
        &[whole.weights()?.binding(), whole.gradients()?.binding()],
    );
    gpu::submit(engine, encoder);
    assert_eq!(run.gradients()?, random(1, &lens).concat());
    run.optimizer.edit(&mut run.params, Edit::new().remove("0"))?;
    assert_fails!(whole.offsets("1"), Stale, "edited");
    assert_fails!(whole.weights(), Stale, "edited");

    let buffer = gpu::buffer(engine, &[0.0; 200]);
    let own = |weights, gradient| {
        let [weights, gradient] = [weights, gradient].map(|start| gpu::range(&buffer, start, 2));
        Params::builder().add_buffers("w", [2], weights, gradient)
    };
    let offsets = own(65, 130).build(engine)?.whole()?.offsets("w")?;
    assert_eq!((offsets.weights, offsets.gradient), (1, 2));
    assert_fails!(own(0, 2).build(engine)?.whole(), Limit, "too close");
    assert_fails!(own(0, 64).add("b", [1]).build(engine)?.whole(), Limit, "one buffer");
    assert_fails!(Params::builder().build(engine)?.whole(), Shape, "no weights");
    Ok(())
}

fn a_prepared_step_submits_once(rig: &Rig) -> Result<()> {
    let engine = &rig.fresh();
    let tensors = Params::builder().add("w", [2]);
    let mut sgd = Optimizer::builder(Sgd::new(1.0)).clip_norm(9.0).prepare(engine, tensors)?;
    let (memory, counts) =
        (gpu::buffer(engine, &[0.0, 0.0, 4.0, 0.0]), gpu::buffer(engine, &[0.0; 2]));
    let scale = Tensor::zeros(engine, "scale", [1])?;
    scale.write(&[2.0])?;
    for mut call in [Call::new(&[0]), Call::with_counts_in(&counts)] {
        call.with_gradient(gpu::range(&memory, 0, 2), gpu::range(&memory, 2, 2), [0.0; 0])
            .scale(&scale);
        let before = engine.counters().submits;
        sgd.step(call)?;
        assert_eq!(engine.counters().submits - before, 1);
    }
    assert_eq!(gpu::read(engine, &memory)?, [-4.0, 0.0, 4.0, 0.0]);
    assert_eq!(gpu::read(engine, &counts)?[0].to_bits(), 1);
    Ok(())
}

fn a_warm_optimizer_compiles_nothing(rig: &Rig) -> Result<()> {
    let engine = &rig.fresh();
    let optimizer =
        Optimizer::builder(Adam::new(0.1)).state("default", Precision::Bf16).clip_norm(1.0);
    let mut run = Run::new(engine, &super::ones(&[2, 2, 2]), optimizer)?;
    let built = engine.counters().pipeline_misses;
    run.optimizer.warm_up()?;
    let warm = engine.counters().pipeline_misses;
    assert_eq!(warm - built, 4, "to pack a mask, to mark rows, to measure and to update");
    let mask = Tensor::zeros(engine, "mask", [2])?;
    let rows = ActiveRows::new().mask(["0"], &mask).with_gradient(["1"]).except(["2"]);
    run.optimizer.step_rows(&mut run.params, &rows)?;
    assert_eq!(engine.counters().pipeline_misses, warm);
    Ok(())
}

fn gradients_in_one_buffer_are_measured_together(rig: &Rig) -> Result<()> {
    let (engine, mut tensors) = (&rig.fresh(), Params::builder());
    let gradients = gpu::buffer(engine, &[0.5; 25 * 64]);
    for index in 0..25 {
        let (weights, gradient) =
            (gpu::buffer(engine, &[0.0; 4]), gpu::range(&gradients, 64 * index, 4));
        tensors = tensors.add_buffers(index.to_string(), [4], &weights, gradient);
    }
    let params = tensors.build(engine)?;
    let mut run =
        Run { optimizer: Optimizer::builder(Sgd::new(1.0)).clip_norm(1.0).build(&params)?, params };
    run.optimizer.step(&mut run.params)?;
    assert_eq!(engine.counters().dispatches, 25 + 3);
    crate::rig::assert_close(&run.weights()?, &[-0.1; 100], 1e-5);
    Ok(())
}
