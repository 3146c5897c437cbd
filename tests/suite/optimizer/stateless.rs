use wgfuse::{
    Adam, Engine, Lamb, Optimizer, Result, Rule, Sgd, Tensor,
    stateless::{self, Operands},
};

use super::{Run, every_rule, random};
use crate::{
    gpu,
    rig::{Rig, assert_close, assert_same_bits},
};

suite! {
    Any: [
        every_rule_matches_the_optimizer,
        lamb_hands_over_its_raw_update_and_norms,
        operands_that_do_not_fit_are_refused,
    ],
    Wgpu: [
        overlapping_operands_are_refused,
    ],
}

/// Steps tensors given as their weights, gradient and moments, then perhaps a raw update and norms.
/// On a GPU, all lie end to end in one buffer.
fn step(rig: &Rig, rule: Rule, count: u64, tensors: &mut [Vec<Vec<f32>>]) -> Result<()> {
    let (engine, moments) = (rig.engine(), rule.moments().len());
    if !rig.is_gpu() {
        let operands = tensors.iter_mut().map(|arrays| {
            let mut arrays = arrays.iter_mut().map(Vec::as_mut_slice);
            let (weights, gradient) = (arrays.next().unwrap(), arrays.next().unwrap());
            let operands =
                Operands::slices(count, weights, gradient, arrays.by_ref().take(moments));
            match arrays.next().zip(arrays.next()) {
                Some((update, norms)) => {
                    operands.raw_update_slices(update, norms.try_into().unwrap())
                }
                None => operands,
            }
        });
        return stateless::step(engine, rule, operands);
    }

    let (range, mut end) = (gpu::ranges(engine, &tensors.concat().concat()), 0);
    let operands = tensors.iter().map(|arrays| {
        let mut ranges = arrays.iter().map(|array| {
            end += array.len();
            range(end - array.len(), array.len())
        });
        let (weights, gradient) = (ranges.next().unwrap(), ranges.next().unwrap());
        let operands = Operands::buffers(count, weights, gradient, ranges.by_ref().take(moments));
        match ranges.next().zip(ranges.next()) {
            Some((update, norms)) => operands.raw_update_buffers(update, norms),
            None => operands,
        }
    });
    if engine.wgpu().is_some() {
        let mut encoder = gpu::encoder(engine);
        stateless::record(engine, &mut encoder, rule, operands)?;
        gpu::submit(engine, encoder);
    } else {
        stateless::step(engine, rule, operands)?;
    }
    let words = Tensor::from_buffer(engine, "all", [end], range(0, end))?.read().wait()?;
    tensors.iter_mut().flatten().flatten().zip(words).for_each(|(value, word)| *value = word);
    Ok(())
}

fn every_rule_matches_the_optimizer(rig: &Rig) -> Result<()> {
    let lens = [4100, 0, 7];
    for rule in every_rule() {
        let arrays = |weights: Vec<f32>| {
            [vec![weights.clone()], vec![vec![0.0; weights.len()]; 1 + rule.moments().len()]]
                .concat()
        };
        let mut tensors: Vec<_> = random(0, &lens).into_iter().map(arrays).collect();
        for count in 1..4 {
            tensors.iter_mut().zip(random(count, &lens)).for_each(|(arrays, g)| arrays[1] = g);
            step(rig, rule, count, &mut tensors)?;
        }
        let mut run = Run::new(rig.engine(), &random(0, &lens), Optimizer::builder(rule))?;
        let all = |slot: usize| {
            tensors.iter().flat_map(|arrays| arrays[slot].clone()).collect::<Vec<_>>()
        };
        rig.assert_agrees(&all(0), &run.train(1..4)?.weights()?);
        assert_same_bits(&all(1), &run.gradients()?);
        for (slot, moment) in (2..).zip(rule.moments()) {
            rig.assert_agrees(&all(slot), &run.moments(moment)?);
        }
    }
    Ok(())
}

fn lamb_hands_over_its_raw_update_and_norms(rig: &Rig) -> Result<()> {
    let plain = vec![vec![30.0, 40.0], vec![1.0, -1.0], vec![0.0; 2], vec![0.0; 2]];
    let mut tensors = [[plain.clone(), vec![vec![0.0; 2]; 2]].concat(), plain];
    step(rig, Lamb::new(1.0).weight_decay(0.1).eps(1e-12).into(), 1, &mut tensors)?;
    let [raw, stepped] = tensors.map(|arrays| arrays.concat());
    assert_close(
        &raw,
        &[30.0, 40.0, 1.0, -1.0, 0.1, -0.1, 0.001, 0.001, 4.0, 3.0, 50.0, 5.0],
        1e-6,
    );
    assert_close(&stepped[..2], &[-10.0, 10.0], 1e-6);
    Ok(())
}

fn operands_that_do_not_fit_are_refused(rig: &Rig) -> Result<()> {
    let refused = |rule: Rule, count, lens: &[usize]| {
        let mut tensors = [vec![vec![1.0; 2]; 2 + rule.moments().len()], super::ones(lens)];
        let result = step(rig, rule, count, &mut tensors);
        assert_eq!(tensors[0][0], [1.0; 2]);
        result
    };
    for count in [0, 1 << 32] {
        assert_fails!(refused(Adam::new(0.1).into(), count, &[2; 4]), Tensor, "count from 1");
    }
    assert_fails!(refused(Adam::new(0.1).into(), 1, &[2; 3]), Tensor, "\"#1\" has 1 moments");
    assert_fails!(refused(Adam::new(0.1).into(), 1, &[2, 2, 2, 3]), Tensor, "exp_avg_sq");
    assert_fails!(refused(Adam::new(0.1).into(), 1, &[2; 6]), Tensor, "only LAMB");
    assert_fails!(refused(Adam::new(-0.1).into(), 1, &[2; 4]), Setting, "lr");
    Ok(())
}

fn overlapping_operands_are_refused(rig: &Rig) -> Result<()> {
    let buffer = gpu::buffer(rig.engine(), &[0.0; 8]);
    let operands = || {
        [Operands::buffers(
            1,
            gpu::range(&buffer, 0, 2),
            gpu::range(&buffer, 2, 2),
            [gpu::range(&buffer, 3, 2)],
        )]
    };
    let sgd = Sgd::new(0.1).momentum(0.9);
    assert_fails!(
        stateless::step(rig.engine(), sgd, operands()),
        Tensor,
        "momentum_buffer overlapping the gradient"
    );
    assert_fails!(stateless::step(&Engine::cpu(), sgd, operands()), Unsupported, "wgpu");
    Ok(())
}
