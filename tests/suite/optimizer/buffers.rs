//! The caller's own memory.

use proptest::prelude::*;
use wgfuse::{
    AdamW, Advice, BufferRange, Engine, Optimizer, Params, Result, Rule, Sgd, check::Random,
    wgpu::BufferUsages,
};

use super::{Run, assert_weights_close, every_rule, random};
use crate::{
    gpu,
    rig::{Rig, TIGHT, assert_same_bits},
};

suite! {
    Wgpu: [
        ranges_at_any_offset_change_no_other_byte,
        ranges_larger_than_a_binding_work,
        interleaved_tensors_share_a_dispatch,
        unusable_ranges_are_refused,
    ],
    Host: [
        lent_slices_step_as_arenas_do,
        slices_are_out_of_reach_unless_lent,
    ],
}

/// Lays out each tensor's weights and gradient after their gaps, in the buffers given; steps; and
/// holds every word of both buffers to the reference, or to what it was.
fn step_in_place(
    engine: &Engine,
    rule: Rule,
    tensors: &[(usize, [(usize, usize); 2])],
) -> Result<()> {
    // NaNs with payloads show both a gap that is read and one that is rewritten.
    let gap = |words: &mut Vec<f32>, len| {
        words.extend((0..len).map(|i| f32::from_bits(0x7fa0_0001 + i as u32)))
    };
    let lens: Vec<_> = tensors.iter().map(|&(len, _)| len).collect();
    let (values, mut memory) = ([random(0, &lens), random(1, &lens)], [Vec::new(), Vec::new()]);
    let places = tensors.iter().enumerate().map(|(index, (_, places))| {
        [0, 1].map(|role| {
            let (buffer, before) = places[role];
            gap(&mut memory[buffer], before);
            memory[buffer].extend(&values[role][index]);
            (buffer, memory[buffer].len() - lens[index])
        })
    });
    let places: Vec<_> = places.collect();
    let buffers = memory.each_ref().map(|words| gpu::buffer(engine, words));

    let mut builder = Params::builder();
    for (index, (places, &len)) in places.iter().zip(&lens).enumerate() {
        let [weights, gradient] =
            places.map(|(buffer, start)| gpu::range(&buffers[buffer], start, len));
        builder = builder.add_buffers(index.to_string(), [len], weights, gradient);
    }
    let mut params = builder.build(engine)?;
    let optimizer = Optimizer::builder(rule).clip_norm(1.0).zero_gradients(true).average(0.5);
    optimizer.clone().build(&params)?.step(&mut params)?;
    let mut reference = Run::new(&Engine::reference(), &values[0], optimizer)?;
    reference.step(&values[1])?;

    let mut after = [gpu::read(engine, &buffers[0])?, gpu::read(engine, &buffers[1])?];
    for (index, (&[weights, gradient], &len)) in places.iter().zip(&lens).enumerate() {
        let want = reference.params.weights(&index.to_string())?.read().wait()?;
        assert_weights_close(&after[weights.0][weights.1..][..len], &want, 2e-6);
        assert_same_bits(&after[gradient.0][gradient.1..][..len], &vec![0.0; len]);
        for (buffer, start) in [weights, gradient] {
            after[buffer][start..][..len].copy_from_slice(&memory[buffer][start..][..len]);
        }
    }
    assert!(
        after.concat().iter().map(|x| x.to_bits()).eq(memory.concat().iter().map(|x| x.to_bits()))
    );
    Ok(())
}

fn ranges_at_any_offset_change_no_other_byte(rig: &Rig) -> Result<()> {
    let place = (0..2_usize, prop_oneof![0..6_usize, 60..70_usize]);
    let tensors = prop::collection::vec((0..70_usize, [place.clone(), place]), 1..7);
    rig.for_all(160, (prop::sample::select(every_rule().to_vec()), tensors), |(rule, tensors)| {
        step_in_place(rig.engine(), rule, &tensors)
    });
    Ok(())
}

fn ranges_larger_than_a_binding_work(rig: &Rig) -> Result<()> {
    let engine = gpu::with_small_bindings(rig)?;
    let adamw = AdamW::new(0.1).into();
    step_in_place(&engine, adamw, &[(2 * TIGHT + 1, [(0, 0), (0, 3)]), (9, [(0, 1), (1, 0)])])?;
    step_in_place(&engine, adamw, &[(TIGHT * 3 / 4, [(0, 1), (0, 0)]); 3])?;
    Ok(())
}

fn interleaved_tensors_share_a_dispatch(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    let buffer = gpu::buffer(&engine, &[1.0; 1601]);
    for (lead, advice) in [(0, vec![]), (1, vec![Advice::AlignBufferRanges])] {
        let at = |start| gpu::range(&buffer, lead + start, 8);
        let add = |all: wgfuse::ParamsBuilder, i: usize| {
            all.add_buffers(i.to_string(), [8], at(16 * i), at(16 * i + 8))
        };
        let mut params = (0..100).fold(Params::builder(), add).build(&engine)?;
        let mut adamw = Optimizer::builder(AdamW::new(0.1)).build(&params)?;
        let before = engine.counters();
        adamw.step(&mut params)?;
        let after = engine.counters();
        assert_eq!(
            (after.update_dispatches - before.update_dispatches, after.bind_groups),
            (1, before.bind_groups)
        );
        assert_eq!(params.layout().advice, advice);
    }
    Ok(())
}

fn unusable_ranges_are_refused(rig: &Rig) -> Result<()> {
    let engine = rig.engine();
    let buffer = gpu::buffer(engine, &[0.0; 16]);
    let (at, first) = (|bytes| BufferRange::new(&buffer, bytes), Params::builder());
    let first = first.add_buffers("a", [2], at(0..8), at(8..16));
    let with =
        |weights, gradient| first.clone().add_buffers("b", [2], weights, gradient).build(engine);
    assert_fails!(
        with(at(12..20), at(32..40)),
        Tensor,
        "\"b\" has its weights overlapping the gradient of \"a\""
    );
    assert_fails!(with(at(32..40), at(36..44)), Tensor, "overlapping");
    assert_fails!(with(at(18..26), at(32..40)), Tensor, "multiple of 4");
    assert_fails!(with(at(16..28), at(32..40)), Tensor, "its shape takes 8 bytes");
    assert_fails!(with(at(16..24), at(60..68)), Tensor, "past the end");
    assert_fails!(
        with(at(16..24), (&gpu::buffer_with(engine, &[0.0; 2], BufferUsages::VERTEX)).into()),
        Tensor,
        "STORAGE"
    );
    assert_fails!(first.clone().build(&Engine::cpu()), Unsupported, "wgpu");
    assert_fails!(Params::builder().add_slices("w", [1]).build(engine), Unsupported, "host");

    let mut params =
        with((&gpu::buffer_with(engine, &[0.0; 2], BufferUsages::STORAGE)).into(), at(32..40))?;
    let mut sgd = Optimizer::builder(Sgd::new(0.1)).build(&params)?;
    sgd.step(&mut params)?;
    assert_fails!(params.weights("b")?.read().wait(), Tensor, "COPY_SRC");
    assert_fails!(params.weights("b")?.write(&[0.0; 2]), Tensor, "COPY_DST");
    assert_fails!(sgd.checkpoint(&params).wait(), Tensor, "COPY_SRC");
    buffer.destroy();
    assert_fails!(sgd.step(&mut params), Device, "destroyed");
    Ok(())
}

fn lent_slices_step_as_arenas_do(rig: &Rig) -> Result<()> {
    let lens = [37, 0, 5, 40_000];
    for rule in every_rule() {
        let builder = Optimizer::builder(rule).clip_norm(1.0).zero_gradients(true);
        let mut owned = Run::new(rig.engine(), &random(0, &lens), builder.clone())?;
        let declared = Params::builder()
            .add_slices("0", [37])
            .add_slices("1", [0])
            .add("2", [5])
            .add_slices("3", [40_000]);
        let (mut params, mut weights) = (declared.build(rig.engine())?, random(0, &lens));
        params.weights("2")?.write(&weights.remove(2))?;
        let mut optimizer = builder.build(&params)?;
        for seed in 1..4 {
            let mut gradients = random(seed, &lens);
            params.gradient("2")?.write(&gradients.remove(2))?;
            let slices =
                weights.iter_mut().zip(&mut gradients).map(|(w, g)| (&mut w[..], &mut g[..]));
            params.lend(slices, |params| optimizer.step(params))?;
            assert!(gradients.concat().iter().all(|&g| g == 0.0));
        }
        weights.insert(2, params.weights("2")?.read().wait()?);
        assert_same_bits(&weights.concat(), &owned.train(1..4)?.weights()?);
    }
    Ok(())
}

fn slices_are_out_of_reach_unless_lent(rig: &Rig) -> Result<()> {
    let mut params = Params::builder().add("own", [1]).add_slices("w", [2]).build(rig.engine())?;
    let mut sgd = Optimizer::builder(Sgd::new(1.0)).build(&params)?;
    params.gradient("own")?.write(&[1.0])?;
    let (mut weights, mut gradient) = (Random::new(0).normal(2), vec![1.0; 3]);
    assert_fails!(params.lend([], |params| sgd.step(params)), Shape, "0 were lent");
    assert_fails!(
        params.lend([(&mut weights[..], &mut gradient[..])], |params| sgd.step(params)),
        Tensor,
        "gradient slice 3"
    );

    let smuggled =
        params.lend([(&mut weights[..], &mut gradient[..2])], |params| params.weights("w"))?;
    assert_fails!(smuggled.read().wait(), Stale, "Params::lend");
    assert_fails!(sgd.step(&mut params), Stale, "Params::lend");
    assert_eq!(
        (params.weights("own")?.read().wait()?, sgd.report().wait()?.applied),
        (vec![0.0], 0)
    );
    Ok(())
}
