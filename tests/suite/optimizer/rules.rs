use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use wgfuse::{
    AdaGrad, Adam, AdamW, BackendKind, Engine, Lamb, Lion, LossScale, Optimizer, OptimizerBuilder,
    Result, RmsProp, Rule, Sgd, check::Check, io::ArrayFile,
};

use super::{Run, every_rule, ones, random};
use crate::rig::{Rig, TIGHT, assert_close, assert_same_bits, assert_sums_close, with_threads};

suite! {
    Kernels: [
        the_recorded_cases_pass,
        any_rule_agrees_with_the_reference,
        empty_tensors_cancel_nothing,
        tensors_past_every_limit_are_updated_to_their_ends,
        each_tensor_counts_its_own_steps,
        decay_comes_before_the_update,
        coupled_and_decoupled_decay_differ,
        eps_is_where_it_belongs,
        lamb_moves_zero_weights,
        lamb_limits_its_ratio,
        lion_steps_by_the_sign_of_the_old_moment_and_the_gradient,
        a_centered_variance_is_never_negative,
        a_nan_gradient_spreads_under_every_rule,
        a_rule_is_found_by_name_and_read_with_settings_absent,
        subnormal_moments_become_zero,
        bias_corrections_hold_for_extreme_betas,
        no_setting_is_ignored,
        bad_settings_are_refused_by_name,
    ],
    CpuKernels: [
        threads_and_instruction_sets_change_no_bit,
    ],
}

/// One tensor's weights after one step.
fn stepped(
    rig: &Rig,
    rule: impl Into<Rule>,
    weights: &[f32],
    gradient: &[f32],
) -> Result<Vec<f32>> {
    let mut run = Run::new(rig.engine(), &[weights], Optimizer::builder(rule))?;
    run.step(&[gradient])?;
    run.weights()
}

fn any_rule() -> impl Strategy<Value = Rule> {
    let (betas, decay) = ((0.0..0.95, 0.5..0.9999), prop_oneof![Just(0.0), 0.0..0.2]);
    (0..7, 0.0..0.05, betas, decay, any::<[bool; 3]>()).prop_map(
        |(kind, lr, betas, decay, [maximize, a, b])| {
            match kind {
                // Coupled decay can cancel a gradient, where a small ε would magnify any rounding.
                0 => Adam::new(lr)
                    .betas(betas)
                    .eps(0.1)
                    .weight_decay(decay)
                    .amsgrad(a)
                    .eps_hat(b)
                    .maximize(maximize)
                    .into(),
                1 => AdamW::new(lr)
                    .betas(betas)
                    .weight_decay(decay)
                    .amsgrad(a)
                    .eps_hat(b)
                    .maximize(maximize)
                    .into(),
                2 if a => Sgd::new(lr)
                    .momentum(betas.1)
                    .nesterov(b)
                    .weight_decay(decay)
                    .maximize(maximize)
                    .into(),
                2 => Sgd::new(lr).weight_decay(decay).maximize(maximize).into(),
                3 => AdaGrad::new(lr)
                    .lr_decay(betas.0)
                    .initial_accumulator_value(betas.1)
                    .weight_decay(decay)
                    .maximize(maximize)
                    .into(),
                4 => RmsProp::new(lr)
                    .alpha(betas.1)
                    .eps(0.1)
                    .momentum(if a { betas.0 } else { 0.0 })
                    .centered(b)
                    .weight_decay(decay)
                    .maximize(maximize)
                    .into(),
                // At ½, no product is rounded, so that every device sees the same signs.
                5 => Lion::new(lr).betas((0.5, 0.5)).weight_decay(decay).maximize(maximize).into(),
                _ => Lamb::new(lr)
                    .betas(betas)
                    .weight_decay(decay)
                    .always_adapt(a)
                    .maximize(maximize)
                    .into(),
            }
        },
    )
}

fn the_recorded_cases_pass(rig: &Rig) -> Result<()> {
    let mut cases = 0;
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "safetensors") {
            let check = Check::from_case("case", &ArrayFile::open(&path)?)?;
            let outcome = check.run(rig.engine())?;
            assert!(outcome.passed(), "{path:?}: {outcome}");
            cases += 1;
        }
    }
    assert_eq!(cases, 40);
    Ok(())
}

fn any_rule_agrees_with_the_reference(rig: &Rig) -> Result<()> {
    let lens = prop::collection::vec(prop_oneof![4 => 0..40_usize, 1 => 4090..4100_usize], 0..6);
    rig.for_all(64, (any_rule(), lens, 0..1000_u64), |(rule, mut lens, seed)| {
        // A lone value that has cancelled would not show the size of its operands.
        lens.insert(0, 32);
        let [got, want] = [rig.engine(), &Engine::reference()].map(|engine| {
            let mut run =
                Run::new(engine, &random(seed, &lens), Optimizer::builder(rule).average(0.9))?;
            run.train(seed + 1..seed + 4)?;
            let moments = rule.moments().iter().map(|moment| run.moments(moment));
            moments.chain([run.weights(), run.averages()]).collect::<Result<Vec<_>>>()
        });
        for (got, want) in got?.iter().zip(&want?) {
            match rule {
                Rule::Lamb(_) => assert_sums_close(got, want, 2e-6),
                _ => rig.assert_agrees(got, want),
            }
        }
        Ok(())
    });
    Ok(())
}

fn threads_and_instruction_sets_change_no_bit(rig: &Rig) -> Result<()> {
    let lens = [100_003, 17, 70_000];
    let train = |engine: &Engine| {
        Run::new(engine, &random(0, &lens), Optimizer::builder(Lamb::new(0.1)).clip_norm(1.0))?
            .train(1..4)?
            .weights()
    };
    let want =
        with_threads(1, || train(&if rig.tight { rig.engine().clone() } else { Engine::cpu() }))?;
    for threads in [2, 7] {
        assert_same_bits(&with_threads(threads, || train(rig.engine()))?, &want);
    }

    static STARTED: AtomicUsize = AtomicUsize::new(0);
    struct Lent;
    impl wgfuse::Threads for Lent {
        fn count(&self) -> usize {
            3
        }

        fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
            STARTED.fetch_add(threads, Ordering::Relaxed);
            std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        }
    }
    assert_same_bits(&wgfuse::with_threads(&Lent, || train(rig.engine()))?, &want);
    assert!(STARTED.load(Ordering::Relaxed) > 0 || rig.engine().backend() != BackendKind::Cpu);
    Ok(())
}

fn empty_tensors_cancel_nothing(rig: &Rig) -> Result<()> {
    let tensors = ones(&[1, 1, 0, 1, 0]);
    let mut run = Run::new(rig.engine(), &tensors, Optimizer::builder(Adam::new(0.1)))?;
    run.step(&tensors)?;
    assert_close(&run.weights()?, &[0.9; 3], 1e-6);
    Ok(())
}

fn tensors_past_every_limit_are_updated_to_their_ends(rig: &Rig) -> Result<()> {
    let shapes = [
        vec![TIGHT + 1],
        vec![3],
        vec![2 * TIGHT / 7 + 1, 7],
        vec![2, TIGHT + 5],
        vec![24 * 4096 + 1],
    ];
    let lens: Vec<_> = shapes.iter().map(|shape| shape.iter().product()).collect();
    for rule in every_rule() {
        let [got, want] = [rig.engine(), &Engine::reference()].map(|engine| {
            let mut run = Run::shaped(
                engine,
                &shapes,
                &ones(&lens),
                Optimizer::builder(rule).clip_norm(1e3),
            )?;
            run.step(&ones(&lens))?;
            run.weights()
        });
        let want = want?;
        assert!(want.iter().all(|&weight| weight < 0.995));
        assert_close(&got?, &want, 1e-6);
    }
    Ok(())
}

fn each_tensor_counts_its_own_steps(rig: &Rig) -> Result<()> {
    let mut run = Run::new(rig.engine(), &[[0.0], [0.0]], Optimizer::builder(Adam::new(1.0)))?;
    run.set_gradients(&[[1.0], [1.0]])?;
    run.optimizer.step_except(&mut run.params, ["1", "1"])?;
    run.step(&[[1.0], [1.0]])?;
    assert_close(&run.weights()?, &[-2.0, -1.0], 1e-6);
    assert_eq!(run.counts()?, [2, 1]);
    Ok(())
}

fn decay_comes_before_the_update(rig: &Rig) -> Result<()> {
    assert_close(&stepped(rig, AdamW::new(0.1).weight_decay(0.5), &[1.0], &[1.0])?, &[0.85], 1e-6);
    Ok(())
}

fn coupled_and_decoupled_decay_differ(rig: &Rig) -> Result<()> {
    assert_close(
        &stepped(rig, Adam::new(0.1).weight_decay(0.01), &[1.0], &[0.0])?,
        &[0.900_000_1],
        1e-7,
    );
    assert_close(
        &stepped(rig, AdamW::new(0.1).weight_decay(0.01), &[1.0], &[0.0])?,
        &[0.999],
        1e-7,
    );
    Ok(())
}

fn eps_is_where_it_belongs(rig: &Rig) -> Result<()> {
    assert_close(&stepped(rig, Adam::new(1.0), &[0.0], &[1e-8])?, &[-0.5], 1e-6);
    assert_close(
        &stepped(rig, Adam::new(1.0).eps_hat(true), &[0.0], &[1e-8])?,
        &[-0.030_653_43],
        1e-6,
    );
    Ok(())
}

fn lamb_moves_zero_weights(rig: &Rig) -> Result<()> {
    assert_close(&stepped(rig, Lamb::new(0.1).weight_decay(0.0), &[0.0], &[1.0])?, &[-0.1], 1e-6);
    Ok(())
}

fn lamb_limits_its_ratio(rig: &Rig) -> Result<()> {
    let lamb = Lamb::new(0.01).weight_decay(0.0);
    assert_close(&stepped(rig, lamb, &[30.0, 40.0], &[1.0, 1.0])?[..1], &[29.9], 1e-7);
    assert_close(
        &stepped(rig, lamb.max_trust_ratio(None), &[30.0, 40.0], &[1.0, 1.0])?[..1],
        &[29.646_447],
        1e-7,
    );
    Ok(())
}

fn lion_steps_by_the_sign_of_the_old_moment_and_the_gradient(rig: &Rig) -> Result<()> {
    let lion = Lion::new(0.25).betas((0.75, 0.5)).weight_decay(2.0);
    let mut run = Run::new(rig.engine(), &[[4.0; 5]], Optimizer::builder(lion))?;
    run.step(&[[8.0, 8.0, -1e-30, 0.0, -0.0]])?;
    assert_eq!(run.weights()?, [1.75, 1.75, 2.25, 2.0, 2.0]);
    // The moment is 4, so −12 cancels it and −11 does not, though it turns the new moment.
    run.step(&[[-12.0, -11.0, 0.0, f32::INFINITY, 0.0]])?;
    assert_eq!(run.weights()?, [0.875, 0.625, 1.375, 0.75, 1.0]);
    assert_eq!(run.moments("exp_avg")?[..2], [-4.0, -3.5]);
    Ok(())
}

/// A steady gradient has no variance, so rounding decides its sign.
fn a_centered_variance_is_never_negative(rig: &Rig) -> Result<()> {
    let rule = RmsProp::new(1.0).alpha(0.5).eps(1.0).centered(true);
    let mut run = Run::new(rig.engine(), &[[0.0]], Optimizer::builder(rule))?;
    run.optimizer.write_moment("0", "grad_avg", &[2.0])?;
    run.optimizer.write_moment("0", "square_avg", &[3.9])?;
    run.step(&[[2.0]])?;
    assert_close(&run.weights()?, &[-2.0], 1e-6);
    Ok(())
}

fn a_nan_gradient_spreads_under_every_rule(rig: &Rig) -> Result<()> {
    for rule in every_rule() {
        let weights = stepped(rig, rule, &[1.0; 2], &[f32::NAN, 1.0])?;
        assert!(weights[0].is_nan() && weights[1] < 1.0, "{rule:?} gave {weights:?}");
    }
    Ok(())
}

fn a_rule_is_found_by_name_and_read_with_settings_absent(_: &Rig) -> Result<()> {
    let read = |json: &str| serde_json::from_str::<Rule>(json).map_err(|error| error.to_string());
    assert_eq!(Rule::NAMES, ["adam", "adamw", "sgd", "adagrad", "lamb", "rmsprop", "lion", "muon"]);
    for name in Rule::NAMES {
        let rule = Rule::named(name, 0.5)?;
        assert_eq!((rule.name(), rule.lr()), (*name, 0.5));
        assert_eq!(read(&serde_json::to_string(&rule).unwrap()), Ok(rule));
        let bare =
            if let Rule::Lamb(lamb) = rule { lamb.max_trust_ratio(None).into() } else { rule };
        assert_eq!(read(&format!(r#"{{"rule":"{name}","lr":0.5}}"#)), Ok(bare));
        assert!(read(&format!(r#"{{"rule":"{name}"}}"#)).unwrap_err().contains("`lr`"));
        let unknown = read(&format!(r#"{{"rule":"{name}","lr":0.5,"later":0}}"#));
        assert!(unknown.unwrap_err().contains("`later`"));
    }
    assert_fails!(Rule::named("Adam", 0.5), Setting, "\"muon\"], not \"Adam\"");
    let rule = RmsProp::new(0.5).alpha(0.25).maximize(true);
    assert_eq!((rule.get_lr(), rule.get_alpha(), rule.get_eps()), (0.5, 0.25, 1e-8));
    assert!(rule.get_maximize() && !rule.get_centered());
    Ok(())
}

fn subnormal_moments_become_zero(rig: &Rig) -> Result<()> {
    let mut run =
        Run::new(rig.engine(), &[[0.0]], Optimizer::builder(Adam::new(0.1)).zero_gradients(true))?;
    run.step(&[[1.0]])?;
    (0..1000).try_for_each(|_| run.optimizer.step(&mut run.params))?;
    assert_same_bits(&run.moments("exp_avg")?, &[0.0]);
    Ok(())
}

/// With a constant gradient, Adam moves by exactly lr a step if its corrections are right.
fn bias_corrections_hold_for_extreme_betas(rig: &Rig) -> Result<()> {
    for betas in [(0.0, 0.0), (0.3, 0.4), (0.999, 0.999_999), (0.9, 1.0 - 1e-12)] {
        let mut run =
            Run::new(rig.engine(), &[[0.0]], Optimizer::builder(Adam::new(1.0).betas(betas)))?;
        (0..8).try_for_each(|_| run.step(&[[1.0]]))?;
        assert_close(&run.weights()?, &[-8.0], 1e-6);
    }
    Ok(())
}

fn no_setting_is_ignored(rig: &Rig) -> Result<()> {
    macro_rules! varied {
            ($base:expr; $($setter:ident($value:expr)),*) => {
                [$base, $base.maximize(true), $($base.$setter($value)),*]
                    .map(Optimizer::builder)
                    .to_vec()
            };
        }
    let (sgd, guarded) = (Sgd::new(0.1).momentum(0.9), Optimizer::builder(Sgd::new(0.1)));
    let families: [Vec<OptimizerBuilder>; 8] = [
        varied!(Adam::new(0.1).betas((0.9, 0.5)).eps(0.01);
            betas((0.5, 0.5)), betas((0.9, 0.9)), eps(0.1), weight_decay(0.1),
            amsgrad(true), eps_hat(true)),
        varied!(AdamW::new(0.1).betas((0.9, 0.5)).eps(0.01);
            betas((0.5, 0.5)), betas((0.9, 0.9)), eps(0.1), weight_decay(0.1),
            amsgrad(true), eps_hat(true)),
        varied!(sgd; momentum(0.5), dampening(0.5), nesterov(true), weight_decay(0.1)),
        varied!(AdaGrad::new(0.1);
            lr_decay(0.5), initial_accumulator_value(0.5), eps(0.1), weight_decay(0.1)),
        varied!(Lamb::new(0.1).weight_decay(0.0);
            betas((0.5, 0.999)), betas((0.9, 0.5)), eps(0.1), weight_decay(0.1),
            max_trust_ratio(Some(0.5)), always_adapt(false)),
        varied!(RmsProp::new(0.1);
            alpha(0.5), eps(0.1), weight_decay(0.1), momentum(0.5), centered(true)),
        varied!(Lion::new(0.1); betas((0.999, 0.99)), betas((0.9, 0.1)), weight_decay(0.1)),
        vec![
            guarded.clone(),
            Optimizer::builder(Sgd::new(0.2)),
            guarded.clone().clip_norm(0.1),
            guarded.clone().loss_scale(LossScale::fixed(2.0)),
            guarded.clone().column_scales("default", [0.5; 16]),
            guarded.freeze(["0"]),
        ],
    ];
    for builders in families {
        let train = |builder: &OptimizerBuilder| {
            Run::new(rig.engine(), &random(0, &[16]), builder.clone())?.train(1..5)?.weights()
        };
        let base = train(&builders[0])?;
        for builder in &builders[1..] {
            assert!(
                train(builder)?.iter().zip(&base).any(|(a, b)| (a - b).abs() > 1e-4),
                "{builder:?}"
            );
        }
    }
    Ok(())
}

fn bad_settings_are_refused_by_name(rig: &Rig) -> Result<()> {
    let (adam, sgd) = (Adam::new(0.1), Sgd::new(0.1));
    let rules: [(Rule, &str); 22] = [
        (adam.betas((1.0, 0.9)).into(), "betas"),
        (adam.betas((0.9, 1.0)).into(), "betas"),
        (adam.betas((f64::NAN, 0.9)).into(), "betas"),
        (Adam::new(-0.1).into(), "lr"),
        (Sgd::new(f64::NAN).into(), "lr"),
        (AdamW::new(1e38).into(), "lr"),
        (adam.eps(0.0).into(), "eps"),
        (adam.eps(2e-38).into(), "eps"),
        (adam.weight_decay(-1.0).into(), "weight_decay"),
        (sgd.nesterov(true).into(), "nesterov"),
        (sgd.momentum(0.9).dampening(0.1).nesterov(true).into(), "nesterov"),
        (sgd.dampening(0.1).into(), "dampening"),
        (AdaGrad::new(0.1).eps(0.0).into(), "eps"),
        (AdaGrad::new(0.1).lr_decay(f64::INFINITY).into(), "lr_decay"),
        (RmsProp::new(0.1).alpha(1.0).into(), "alpha"),
        (RmsProp::new(0.1).eps(0.0).into(), "eps"),
        (RmsProp::new(0.1).momentum(-0.1).into(), "momentum"),
        (RmsProp::new(0.1).weight_decay(f64::NAN).into(), "weight_decay"),
        (Lion::new(0.1).betas((0.9, 1.0)).into(), "betas"),
        (Lion::new(0.1).weight_decay(-1.0).into(), "weight_decay"),
        (Lion::new(1e30).weight_decay(1e30).into(), "lr"),
        (Lamb::new(0.1).max_trust_ratio(Some(0.0)).into(), "max_trust_ratio"),
    ];
    let mut run = Run::new(rig.engine(), &[[1.0]], Optimizer::builder(adam))?;
    let before = run.snapshot()?;
    for (rule, name) in rules {
        assert_fails!(Optimizer::builder(rule).build(&run.params), Setting, name);
        assert_fails!(run.optimizer.set_rule("default", rule), Setting, name);
    }
    let builder = || Optimizer::builder(adam);
    for (builder, name) in [
        (builder().clip_norm(0.0), "clip_norm"),
        (builder().loss_scale(LossScale::fixed(0.0)), "loss_scale"),
        (builder().loss_scale(LossScale::dynamic().growth(0.5, 1)), "growth_factor"),
        (builder().loss_scale(LossScale::dynamic().growth(2.0, 0)), "growth_interval"),
        (builder().loss_scale(LossScale::dynamic().backoff(2.0)), "backoff_factor"),
        (builder().average(1.0), "average"),
        (builder().column_scales("default", [f64::NAN]), "column_scales"),
        (builder().group("default", ["0"], adam), "named twice"),
    ] {
        assert_fails!(builder.build(&run.params), Setting, name);
    }
    assert_fails!(run.optimizer.set_lr_factor(f64::NAN), Setting, "lr_factor");
    assert_fails!(run.optimizer.set_clip_norm(Some(-1.0)), Setting, "clip_norm");
    assert_eq!(run.snapshot()?, before);
    Ok(())
}
