//! Moments in bf16 and int8.

use wgfuse::{
    AdaGrad, Adam, AdamW, Checkpoint, Edit, Engine, Lamb, Lion, Optimizer, OptimizerBuilder,
    Precision, Result, RmsProp, RowSource, Rule, Sgd, check::Random,
};

use super::{Run, assert_weights_close, random};
use crate::rig::{Rig, TIGHT, assert_same_bits, assert_within};

suite! {
    Kernels: [
        each_rule_agrees_with_the_reference,
        idle_weights_stay_still,
        a_moment_can_decay,
        no_step_is_much_larger_than_in_f32,
        tiny_gradients_still_move,
        a_spike_causes_no_large_step_and_stays_in_its_block,
        the_bytes_are_as_promised,
        a_resumed_run_is_the_unbroken_one,
        a_checkpoint_converts_on_load,
        format_version_2_opens_whole,
        rebuilt_rows_keep_their_moments,
        other_combinations_are_refused,
    ],
    Host: [any_gradients_give_the_references_bits,],
}

const COMPACT: [Precision; 2] = [Precision::Bf16, Precision::Int8];
/// The least that int8 takes.
const LEN: usize = 4096;

fn with(rule: impl Into<Rule>, state: Precision) -> OptimizerBuilder {
    Optimizer::builder(rule).state("default", state)
}

/// Bytes of state for each weight.
fn state_bytes(run: &Run) -> f64 {
    let arenas = run.optimizer.layout().arenas;
    arenas[2..].iter().map(|arena| arena.bytes).sum::<u64>() as f64 * 4.0
        / arenas[0].used_bytes as f64
}

/// One tensor of zeros, whose state is known to be compact.
fn compact_adam(rig: &Rig, state: Precision) -> Result<Run> {
    let run = Run::new(rig.engine(), &[vec![0.0; LEN]], with(Adam::new(1e-3), state))?;
    assert!(state == Precision::F32 || state_bytes(&run) <= 4.0);
    Ok(run)
}

fn rules(betas: (f64, f64)) -> [Rule; 6] {
    [
        // So large an eps is the whole divisor, which keeps the momentum exact on any device.
        RmsProp::new(1e7).alpha(betas.1).momentum(betas.0).eps(2_f64.powi(40)).into(),
        Lion::new(0.01).betas(betas).into(),
        AdamW::new(0.01).betas(betas).into(),
        Adam::new(0.01).betas(betas).amsgrad(true).into(),
        // Its steps dwarf the weights. With a power of two they are exact, fused or not.
        Sgd::new(2_f64.powi(-7)).momentum(betas.0).into(),
        Lamb::new(0.01).betas(betas).into(),
    ]
}

/// Halving sums of whole numbers is exact however a GPU fuses it, so every rounding goes the same way.
fn each_rule_agrees_with_the_reference(rig: &Rig) -> Result<()> {
    let lens = [5, LEN + 1, 0, if rig.tight { 4 * TIGHT + 35 } else { 40_003 }];
    for (state, rule) in
        COMPACT.into_iter().flat_map(|state| rules((0.5, 0.5)).map(|rule| (state, rule)))
    {
        let [got, want] = [rig.engine(), &Engine::reference()].map(|engine| {
            let builder = with(rule, state).zero_gradients(true).average(0.5);
            let (mut run, mut random) =
                (Run::new(engine, &random(0, &lens), builder)?, Random::new(1));
            (0..3).try_for_each(|_| run.step(&lens.map(|len| random.integers(len, 200))))?;
            Result::<_>::Ok(run)
        });
        let (got, want) = (got?, want?);
        for moment in rule.moments() {
            assert_same_bits(&got.moments(moment)?, &want.moments(moment)?);
        }
        assert_weights_close(&got.weights()?, &want.weights()?, 2e-6);
        assert_weights_close(&got.averages()?, &want.averages()?, 2e-6);
        assert!(got.gradients()?.iter().all(|&g| g == 0.0));
    }
    Ok(())
}

fn any_gradients_give_the_references_bits(rig: &Rig) -> Result<()> {
    let lens = [7, 33_000 + 45];
    for (state, rule) in COMPACT
        .into_iter()
        .flat_map(|state| [0, 1, 2, 3, 4].map(|i| (state, rules((0.9, 0.999))[i])))
    {
        let [got, want] = [rig.engine(), &Engine::reference()].map(|engine| {
            let mut run = Run::new(engine, &random(0, &lens), with(rule, state))?;
            for seed in 0..4 {
                let mut gradients = random(seed, &lens);
                let scale = |i: usize| 2_f32.powi((i * i % 40 + i / 400) as i32 - 85);
                gradients[1].iter_mut().enumerate().for_each(|(i, g)| *g *= scale(i));
                run.step(&gradients)?;
            }
            run.snapshot()
        });
        assert_eq!(got?, want?, "{state} {rule:?}");
    }
    Ok(())
}

fn idle_weights_stay_still(rig: &Rig) -> Result<()> {
    for state in COMPACT {
        let mut run = compact_adam(rig, state)?;
        run.repeat(&[&[vec![1.0], vec![0.0; 31]].concat().repeat(LEN / 32)], 500)?;
        let weights = run.weights()?;
        let firsts = Vec::from_iter(weights.iter().copied().step_by(32));
        // Each block draws its own noise, and their mean has next to none.
        assert_within(
            &firsts,
            &[-0.5; LEN / 32],
            if state == Precision::Bf16 { 0.03 } else { 0.15 },
        );
        assert_within(&[firsts.iter().sum::<f32>() / firsts.len() as f32], &[-0.5], 0.01);
        assert!(weights.chunks(32).all(|block| block[1..] == [0.0; 31]));
    }
    Ok(())
}

fn a_moment_can_decay(rig: &Rig) -> Result<()> {
    // In every block the others are some way below the largest.
    let uneven = Vec::from_iter((0..LEN).map(|i| if i % 32 == 0 { 3.0 } else { 1.0 }));
    for (state, gradient) in [(Precision::Bf16, vec![1.0; LEN]), (Precision::Int8, uneven)] {
        let mut run = compact_adam(rig, state)?;
        run.repeat(&[&gradient], 100)?;
        run.repeat(&[&[0.0; LEN]], 2000)?;
        let exact = (1.0 - 0.999_f32.powi(100)) * 0.999_f32.powi(2000);
        let ratios =
            run.moments("exp_avg_sq")?.into_iter().zip(&gradient).map(|(v, g)| v / (g * g * exact));
        assert_within(&[ratios.sum::<f32>() / LEN as f32], &[1.0], 0.02);
    }
    Ok(())
}

fn no_step_is_much_larger_than_in_f32(rig: &Rig) -> Result<()> {
    let size = |i: usize| 1e-6_f32.powf((i % 32) as f32 / 31.0);
    let [exact, bf16, int8] = [Precision::F32, Precision::Bf16, Precision::Int8].map(|state| {
        let (mut run, mut before, mut longest) =
            (compact_adam(rig, state)?, vec![0.0; LEN], 0.0_f32);
        for step in 0..60 {
            // Steady in the first half of the tensor, and noisy in the second.
            let noise = Random::new(step).normal(LEN);
            run.step(&[Vec::from_iter(
                (0..LEN).map(|i| size(i) * if i < LEN / 2 { 1.0 } else { noise[i] }),
            )])?;
            let after = run.weights()?;
            assert!(after.iter().all(|p| p.is_finite()));
            longest =
                after.iter().zip(&before).fold(longest, |most, (a, b)| most.max((a - b).abs()));
            before = after;
        }
        Result::<_>::Ok((longest, before))
    });
    let (longest, weights) = exact?;
    for (compact_longest, compact) in [bf16?, int8?] {
        assert!(compact_longest < 2.5 * longest, "{compact_longest} against {longest}");
        // Nor are the smallest left behind.
        let mean = |all: &[f32], i: usize| all[i..LEN / 2].iter().step_by(32).sum::<f32>();
        assert_within(
            &Vec::from_iter((0..32).map(|i| mean(&compact, i) / mean(&weights, i))),
            &[1.0; 32],
            0.15,
        );
    }
    Ok(())
}

fn tiny_gradients_still_move(rig: &Rig) -> Result<()> {
    for (state, gradient) in
        COMPACT.into_iter().flat_map(|state| [1e-10, 1e-17, 1e-25].map(|g| (state, g)))
    {
        let mut run = compact_adam(rig, state)?;
        run.repeat(&[&[gradient; LEN]], 20)?;
        let exact = -20.0 * 1e-3 * gradient / (gradient + 1e-8);
        let shares = Vec::from_iter(run.weights()?.iter().map(|p| p / exact));
        // Codes of m are up to an eighth apart, so one weight's path has a deviation of about 5%.
        assert_within(&shares, &[1.0; LEN], 6.0 * 0.05);
        assert_within(&[shares.iter().sum::<f32>() / LEN as f32], &[1.0], 0.02);
    }
    Ok(())
}

fn a_spike_causes_no_large_step_and_stays_in_its_block(rig: &Rig) -> Result<()> {
    // The square of the second overflows.
    for (state, spike) in COMPACT.into_iter().flat_map(|state| [(state, 1e15), (state, 1e20)]) {
        let (mut run, mut gradient) = (compact_adam(rig, state)?, [1.0; LEN]);
        gradient[3] = spike;
        run.repeat(&[&gradient], 1)?;
        run.repeat(&[&[1.0; LEN]], 19)?;
        let shares = Vec::from_iter(run.weights()?.iter().map(|p| p / (-20.0 * 1e-3)));
        assert!(shares[..32].iter().all(|share| (0.0..1.3).contains(share)), "{:?}", &shares[..32]);
        assert_within(&shares[32..], &[1.0; LEN - 32], 0.3);
    }
    Ok(())
}

fn the_bytes_are_as_promised(rig: &Rig) -> Result<()> {
    for (state, len, bytes) in [
        (Precision::F32, LEN, 8.0),
        (Precision::Bf16, 64, 4.0),
        (Precision::Int8, LEN, 2.25),
        (Precision::Int8, LEN - 4, 8.0),
    ] {
        let run = Run::new(rig.engine(), &[vec![0.0; len]], with(Adam::new(0.1), state))?;
        assert_eq!(state_bytes(&run), bytes);
        assert!(run.snapshot()?.0.len() < 2000 + ((4.0 + bytes) * len as f64) as usize);
    }
    Ok(())
}

/// Both formats and a half copy, after three steps. The fixture is of this.
fn elaborate(engine: &Engine) -> Result<Run> {
    let builder = with(AdamW::new(0.01), Precision::Int8)
        .group("halves", ["1"], Sgd::new(0.1).momentum(0.9))
        .state("halves", Precision::Bf16)
        .half_copy("halves", Precision::F16);
    let mut run = Run::new(engine, &random(0, &[LEN + 3, 7, 2]), builder)?;
    run.train(1..4)?;
    Ok(run)
}

fn resumed(engine: &Engine, checkpoint: &Checkpoint) -> Result<Run> {
    let mut params = checkpoint.params().build(engine)?;
    Ok(Run { optimizer: Optimizer::from_checkpoint(&mut params, checkpoint)?, params })
}

fn a_resumed_run_is_the_unbroken_one(rig: &Rig) -> Result<()> {
    let mut whole = elaborate(rig.engine())?;
    let mut second = resumed(rig.engine(), &Checkpoint::from_bytes(whole.snapshot()?.0)?)?;
    assert_eq!(second.train(4..8)?.snapshot()?, whole.train(4..8)?.snapshot()?);
    Ok(())
}

fn format_version_2_opens_whole(rig: &Rig) -> Result<()> {
    let file = include_bytes!("../../fixtures/checkpoint-v2.safetensors");
    let (got, want) =
        (resumed(rig.engine(), &Checkpoint::from_bytes(file)?)?, elaborate(&Engine::reference())?);
    got.snapshot()?.assert_holds(file);
    assert_weights_close(&got.weights()?, &want.weights()?, 2e-6);
    assert_same_bits(
        &got.optimizer.half_copy("1")?.read().wait()?,
        &want.optimizer.half_copy("1")?.read().wait()?,
    );
    Ok(())
}

/// Within a share of each value, for those that are not far below the others.
#[track_caller]
fn assert_rounded(got: &[f32], want: &[f32], share: f32) {
    let largest = want.iter().fold(0.0, |largest: f32, x| largest.max(x.abs()));
    assert!(got.len() == want.len() && largest > 0.0);
    for (got, want) in got.iter().zip(want) {
        assert!(
            (got - want).abs() <= share * want.abs().max(largest / 50.0),
            "{got} is not {want}"
        );
    }
}

fn a_checkpoint_converts_on_load(rig: &Rig) -> Result<()> {
    let all = [(Precision::F32, 0.0), (Precision::Bf16, 0.004), (Precision::Int8, 0.07)];
    for (from, (to, share)) in all.into_iter().flat_map(|(from, _)| all.map(|to| (from, to))) {
        let (mut source, mut target) = (compact_adam(rig, from)?, compact_adam(rig, to)?);
        let bytes = state_bytes(&target);
        source.train(0..3)?;
        target
            .optimizer
            .load(&mut target.params, &source.optimizer.checkpoint(&source.params).wait()?)?;
        assert_eq!((state_bytes(&target), target.counts()?), (bytes, vec![3]));
        for moment in ["exp_avg", "exp_avg_sq"] {
            assert_rounded(
                &target.moments(moment)?,
                &source.moments(moment)?,
                if from == to { 0.0 } else { share },
            );
        }
    }
    Ok(())
}

/// The tensor grows past the least for int8, is shuffled, and shrinks below it.
fn rebuilt_rows_keep_their_moments(rig: &Rig) -> Result<()> {
    for (state, share) in [(Precision::Bf16, 0.0), (Precision::Int8, 0.07)] {
        let mut run = Run::shaped(
            rig.engine(),
            &[vec![100, 7]],
            &random(0, &[700]),
            with(Adam::new(0.1), state),
        )?;
        let mut rows = 100;
        for next in [40_001, 700, 9] {
            let before = run.train(0..2)?.moments("exp_avg")?;
            let source = |row: usize| (row % 5 != 4).then_some(row * 3 % rows);
            let sources = (0..next).map(|row| source(row).map_or(RowSource::Zero, RowSource::Keep));
            run.optimizer.edit(&mut run.params, Edit::new().rebuild("0", sources))?;
            let want =
                (0..7 * next).map(|i| source(i / 7).map_or(0.0, |row| before[7 * row + i % 7]));
            assert_rounded(&run.moments("exp_avg")?, &Vec::from_iter(want), share);
            rows = next;
        }
    }
    Ok(())
}

fn other_combinations_are_refused(rig: &Rig) -> Result<()> {
    let build = |builder| Run::new(rig.engine(), &[[0.0]], builder);
    assert_fails!(build(with(AdaGrad::new(0.1), Precision::Bf16)), Setting, "bf16 for adagrad");
    assert_fails!(build(with(Sgd::new(0.1), Precision::Int8)), Setting, "int8 for sgd without");
    let centered = RmsProp::new(0.1).centered(true);
    assert_fails!(build(with(centered, Precision::Bf16)), Setting, "bf16 for centered rmsprop");
    assert_fails!(build(with(Adam::new(0.1), Precision::F16)), Setting, "cannot be f16");
    let adam = with(Adam::new(0.1), Precision::Int8);
    assert_fails!(build(adam.clone().half_copy("default", Precision::Int8)), Setting, "half_copy");
    assert_fails!(build(adam.clone().state("none", Precision::Bf16)), UnknownGroup, "none");
    assert_fails!(
        build(adam.clone())?.optimizer.set_rule("default", AdaGrad::new(0.1)),
        Setting,
        "adagrad"
    );
    if rig.tight {
        let wide = Run::shaped(rig.engine(), &[vec![30, 3001]], &[vec![0.0; 90_030]], adam);
        assert_fails!(wide, Tensor, "flatten");
    }
    Ok(())
}
