use wgfuse::{
    ActiveRows, Adam, AdamW, LossScale, Optimizer, Params, Precision, Result, Sgd, Tensor,
    half::bf16,
    stateless::{Call, Memory},
};

use super::{Run, in_precisions, random, words};
use crate::{
    gpu,
    rig::{Rig, assert_close, assert_same_bits},
};
use Precision::{Bf16, F32, Int8};

suite! {
    Any: [
        it_equals_an_optimizer_wherever_its_memory_moves,
        a_scale_a_norm_and_a_skip_come_from_outside,
        what_does_not_fit_is_refused,
    ],
    Host: [slices_of_any_precision_may_start_anywhere,],
    Gpu: [counts_on_the_device_follow_the_skips,],
    Wgpu: [recorded_calls_keep_their_own_counts_and_scales,],
}

fn holding(rig: &Rig, values: &[f32]) -> Result<Tensor> {
    words(rig.engine(), values.iter().map(|value| value.to_bits()))
}

fn it_equals_an_optimizer_wherever_its_memory_moves(rig: &Rig) -> Result<()> {
    let (engine, shapes, lens) =
        (rig.engine(), [vec![9001], vec![0], vec![5, 3], vec![4, 2]], [9001, 0, 15, 8]);
    let builder =
        Optimizer::builder(AdamW::new(0.01)).group("b", ["2"], Adam::new(0.1)).clip_norm(3.0);
    let builder = builder.column_scales("b", [1.0, 0.0, 2.0]);
    let mut want = Run::shaped(engine, &shapes, &random(0, &lens), builder.clone())?;
    let declared = (0..)
        .zip(&shapes)
        .fold(Params::builder(), |all, (i, shape)| all.add(i.to_string(), &**shape));
    let mut prepared = builder.prepare(engine, declared)?;

    let zeros = Vec::from_iter(lens.map(|len| vec![0.0; len]));
    let (mut values, mut counts) = ([random(0, &lens), zeros.clone(), zeros], [0; 4]);
    let (mask, given) = (words(engine, [1, 0, 0, 1, 1])?, [1.0, 2.0, 3.0, 4.0]);
    for step in 1..7_u8 {
        let (lr, is_absent, is_sparse) = (0.1 / f64::from(step), step % 4 == 1, step == 3);
        let gradients = random(step.into(), &lens);
        want.set_gradients(&gradients)?;
        want.optimizer.set_lr("b", lr)?;
        let mut rows = ActiveRows::new().except(is_absent.then_some("0"));
        if is_sparse {
            rows = rows.mask(["2"], &mask).indices("3", &[3, 3], &given);
        }
        want.optimizer.step_rows(&mut want.params, &rows)?;

        // New memory at each step, in one arena, and in the opposite order.
        let names = Vec::from_iter((0..16).map(|at| at.to_string()));
        let memory = names
            .iter()
            .zip(0..16)
            .rev()
            .fold(Params::builder(), |all, (name, at)| all.add(name, [lens[at / 4]]));
        let memory = memory.build(engine)?;
        let arrays = names.iter().map(|name| memory.weights(name)).collect::<Result<Vec<_>>>()?;
        let mut call = Call::new(&counts);
        for (tensor, [w, m, v, g]) in arrays.as_chunks().0.iter().enumerate() {
            [w, m, v, g]
                .iter()
                .zip(values.iter().chain([&gradients]))
                .try_for_each(|(to, all)| to.write(&all[tensor]))?;
            match tensor {
                0 if is_absent => call.absent(),
                2 if is_sparse => call.masked(w, (&mask, g), [m, v]),
                3 if is_sparse => call.indexed(w, (&[3, 3], &given), [m, v]),
                _ => call.tensor(w, g, [m, v]),
            };
        }
        prepared.set_rule("b", Adam::new(lr))?;
        prepared.step(call)?;
        counts[usize::from(is_absent)..].iter_mut().for_each(|count| *count += 1);
        for (at, array) in arrays.iter().enumerate().filter(|(at, _)| at % 4 < 3) {
            values[at % 4][at / 4] = array.read().wait()?;
        }
        assert_eq!(prepared.report().wait()?, want.optimizer.report().wait()?);
    }
    rig.assert_agrees(&values[0].concat(), &want.weights()?);
    rig.assert_agrees(&values[2].concat(), &want.moments("exp_avg_sq")?);
    Ok(())
}

fn slices_of_any_precision_may_start_anywhere(rig: &Rig) -> Result<()> {
    let halves = |lead: usize, values: &[f32]| {
        Vec::from_iter(
            [7.0].repeat(lead).iter().chain(values).chain(&[7.0]).map(|&x| bf16::from_f32(x)),
        )
    };
    for (len, lead) in [(4096, 0), (4096, 1), (4099, 0), (4099, 3)] {
        let builder = Optimizer::builder(Sgd::new(0.01).momentum(0.9))
            .state("default", Int8)
            .zero_gradients(true);
        let tensors = (in_precisions(Bf16, Bf16), &[vec![len]][..]);
        let mut want = Run::declared(rig.engine(), tensors, &random(0, &[len]), builder.clone())?;
        let mut prepared =
            builder.prepare(rig.engine(), in_precisions(Bf16, Bf16).add("w", [len]))?;
        let bytes = len.div_ceil(32) * 36;
        assert_eq!(prepared.moment_format("w")?, (Int8, bytes));

        let (mut weights, mut momentum) =
            (halves(lead, &random(0, &[len])[0]), vec![0_u8; lead + bytes]);
        for count in 0..3 {
            let (counts, mut gradient) = ([count], halves(lead, &random(count + 1, &[len])[0]));
            let mut call = Call::new(&counts);
            call.tensor(
                &mut weights[lead..][..len],
                &mut gradient[lead..][..len],
                [&mut momentum[lead..]],
            );
            prepared.step(call)?;
            assert_eq!(gradient, halves(lead, &vec![0.0; len]));
        }
        assert_eq!(weights, halves(lead, &want.train(1..4)?.weights()?));
    }
    Ok(())
}

fn a_scale_a_norm_and_a_skip_come_from_outside(rig: &Rig) -> Result<()> {
    let builder = Optimizer::builder(Sgd::new(1.0))
        .clip_norm(10.0)
        .skip_non_finite(true)
        .loss_scale(LossScale::fixed(2.0));
    let mut prepared = builder.prepare(rig.engine(), Params::builder().add("w", [2]))?;
    let cases = [
        ([None, None, None], Some(0.5)),
        ([Some(4.0), None, Some(0.0)], Some(0.25)),
        ([Some(4.0), Some(400.0), Some(-0.0)], Some(0.025)),
        ([None, Some(f32::INFINITY), None], None),
        ([None, None, Some(1.0)], None),
        ([None, None, None], Some(0.5)),
    ];
    for ((outside, factor), in_memory) in
        cases.into_iter().flat_map(|case| [(case, false), (case, true)])
    {
        let (weights, gradient) = (holding(rig, &[0.0; 2])?, holding(rig, &[3.0, 4.0])?);
        let mut call = Call::new(&[0]);
        call.tensor(&weights, &gradient, None::<Memory>);
        for (number, give) in outside.into_iter().zip([Call::scale, Call::norm, Call::skip]) {
            if let Some(number) = number {
                give(
                    &mut call,
                    if in_memory { Memory::from(&holding(rig, &[number])?) } else { number.into() },
                );
            }
        }
        prepared.step(call)?;
        assert_close(
            &weights.read().wait()?,
            &[-3.0, -4.0].map(|g| g * factor.unwrap_or(0.0)),
            1e-6,
        );
        assert_eq!(prepared.report().wait()?.last_skipped, factor.is_none());
    }
    Ok(())
}

fn what_does_not_fit_is_refused(rig: &Rig) -> Result<()> {
    let (engine, sgd) = (rig.engine(), || Optimizer::builder(Sgd::new(1.0).momentum(0.5)));
    let tensors = Params::builder().add("w", [2]);
    for (builder, name) in [
        (sgd().half_copy("default", Bf16), "half_copy"),
        (sgd().loss_scale(LossScale::dynamic()), "loss_scale"),
        (sgd().freeze(["w"]), "freeze"),
    ] {
        assert_fails!(builder.prepare(engine, tensors.clone()), Setting, name);
    }
    assert_fails!(sgd().prepare(engine, tensors.clone().add("w", [1])), Tensor, "twice");

    let mut prepared = sgd().prepare(engine, tensors)?;
    let [w, g, m, long] = [2, 2, 2, 3].map(|len| holding(rig, &vec![1.0; len]).unwrap());
    let halves = in_precisions(Bf16, F32).add("w", [2]).build(engine)?.weights("w")?;
    let mut step = |counts: &[u64], fill: &dyn Fn(&mut Call<'_>)| {
        let mut call = Call::new(counts);
        fill(&mut call);
        prepared.step(call)
    };
    assert_fails!(step(&[0], &|_| ()), Shape, "the call has 0");
    assert_fails!(step(&[0, 0], &|call| _ = call.tensor(&w, &g, [&m])), Shape, "2 counts");
    assert_fails!(
        step(&[u32::MAX.into()], &|call| _ = call.tensor(&w, &g, [&m])),
        Tensor,
        "can count up to"
    );
    assert_fails!(step(&[0], &|call| _ = call.tensor(&w, &g, [&m, &m])), Tensor, "has 2 moments");
    assert_fails!(
        step(&[0], &|call| _ = call.tensor(&w, &long, [&m])),
        Tensor,
        "gradient tensor 3"
    );
    step(&[0], &|call| _ = call.absent())?;
    assert_fails!(
        step(&[0], &|call| _ = call.tensor(&halves, &g, [&m])),
        Tensor,
        "is bf16, not f32"
    );
    assert_fails!(
        step(&[0], &|call| _ = call.tensor(&[0.0_f32; 2][..], &g, [&m])),
        Tensor,
        "mutable"
    );
    assert_fails!(step(&[0], &|call| _ = call.tensor(&w, &g, [&m]).scale(0.0)), Setting, "scale");
    assert_fails!(
        step(&[0], &|call| _ = call.tensor(&w, &g, [&m]).norm(1.0)),
        Setting,
        "needs clip_norm"
    );
    for _ in 0..2 {
        assert_fails!(step(&[0], &|call| _ = call.tensor(&w, &g, [&w])), Tensor, "overlapping");
    }
    assert_same_bits(&w.read().wait()?, &[1.0; 2]);
    step(&[0], &|call| _ = call.tensor(&w, &g, [&m]))?;
    assert_same_bits(&w.read().wait()?, &[0.0; 2]);
    Ok(())
}

fn counts_on_the_device_follow_the_skips(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    let mut prepared =
        Optimizer::builder(Adam::new(1.0)).prepare(&engine, Params::builder().add("w", [1]))?;
    // The weight, its gradient, its moments and its count; then a second gradient.
    let range = gpu::ranges(&engine, &[0.0, 1.0, 0.0, 0.0, 0.0, 0.0, -1.0]);
    let mut allocated = Vec::new();
    for (gradient, skip) in [(1, 0.0), (1, 1.0), (6, 0.0)] {
        let mut call = Call::with_counts_in(range(4, 2));
        call.tensor(range(0, 1), range(gradient, 1), [range(2, 1), range(3, 1)]).skip(skip);
        let before = engine.counters().buffer_bytes;
        prepared.step(call)?;
        allocated.push(engine.counters().buffer_bytes - before);
    }
    let all = Tensor::from_buffer(&engine, "all", [7], range(0, 7))?.read().wait()?;
    assert_close(&all[..1], &[-0.947_368], 1e-6);
    assert_eq!([all[4].to_bits(), all[5].to_bits()], [2, 0]);
    // On wgpu, settings travel in small buffers, and new addresses take a new table.
    assert!(
        if engine.wgpu().is_some() { allocated[1] <= 256 } else { allocated[1..] == [0, 0] },
        "{allocated:?}"
    );
    Ok(())
}

fn recorded_calls_keep_their_own_counts_and_scales(rig: &Rig) -> Result<()> {
    let engine = rig.engine();
    let builder = Optimizer::builder(Sgd::new(1.0).momentum(0.5).dampening(0.5));
    let (mut prepared, mut encoder) =
        (builder.prepare(engine, Params::builder().add("w", [1]))?, gpu::encoder(engine));
    let [w, g, m] = [0.0, 8.0, 0.0].map(|value| holding(rig, &[value]).unwrap());
    for (counts, scale) in [([0], 2.0), ([1], 4.0)] {
        let mut call = Call::new(&counts);
        call.tensor(&w, &g, [&m]).scale(scale);
        prepared.record(&mut encoder, call)?;
    }
    gpu::submit(engine, encoder);
    assert_eq!(w.read().wait()?, [-7.0]);
    Ok(())
}
