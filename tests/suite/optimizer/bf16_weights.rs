use wgfuse::{
    ActiveRows, AdamW, Checkpoint, Dictionary, Edit, Engine, Lamb, Lion, LossScale, Optimizer,
    Precision, Result, RmsProp, RowSource, Rule, Sgd, check::Random, half::bf16,
};

use super::{Run, in_precisions, mean, random};
use crate::rig::{Rig, TIGHT, assert_same_bits, assert_within};
use Precision::{Bf16, F16, F32, Int8};

suite! {
    Kernels: [
        every_mix_agrees_with_the_reference,
        updates_too_small_to_show_add_up,
        no_nan_is_rounded_into_a_number,
        format_version_3_opens_whole_and_resumes_exactly,
        rows_are_rebuilt_and_written,
        other_precisions_and_uses_are_refused,
    ],
}

fn rounded(values: &[f32]) -> Vec<f32> {
    values.iter().map(|&value| bf16::from_f32(value).to_f32()).collect()
}

fn every_mix_agrees_with_the_reference(rig: &Rig) -> Result<()> {
    let lens = [5, 0, if rig.tight { 2 * TIGHT + 35 } else { 33_001 }];
    let shapes = lens.map(|len| vec![len]);
    let rules: [Rule; 5] = [
        AdamW::new(0.01).amsgrad(true).into(),
        Sgd::new(0.01).momentum(0.5).into(),
        RmsProp::new(0.01).into(),
        Lion::new(0.01).betas((0.5, 0.5)).into(),
        Lamb::new(0.01).into(),
    ];
    let mixes = [(Bf16, Bf16, None), (Bf16, Bf16, Some(0.5)), (F16, F32, None), (F32, Int8, None)];
    for (turn, rule) in rules.into_iter().enumerate() {
        // A device compiles a kernel for each, so there the rules take turns.
        let mixes =
            mixes.into_iter().enumerate().filter(|(at, _)| !rig.is_gpu() || at == &(turn % 4));
        for (_, (gradient, state, average)) in mixes {
            let [got, want] = [rig.engine(), &Engine::reference()].map(|engine| {
                let builder = Optimizer::builder(rule).state("default", state);
                let tensors = (in_precisions(Bf16, gradient), &shapes[..]);
                let mut run = Run::declared(engine, tensors, &random(0, &lens), builder)?;
                run.optimizer.set_average(average)?;
                let mut random = Random::new(1);
                (0..3).try_for_each(|_| run.step(&lens.map(|len| random.integers(len, 9))))?;
                Result::<_>::Ok(run)
            });
            let (got, want) = (got?, want?);
            if !rig.is_gpu() && !matches!(rule, Rule::Lamb(_)) {
                assert_eq!(got.snapshot()?, want.snapshot()?);
            }
            // A last bit of f32 now and then tips a rounding.
            let (got, want) = (got.weights()?, want.weights()?);
            let differing = got.iter().zip(&want).filter(|(got, want)| got != want).count();
            assert!(differing < got.len() / 200, "{rule:?}: {differing}");
            assert_within(&got, &want, 0.04);
        }
    }
    Ok(())
}

fn updates_too_small_to_show_add_up(rig: &Rig) -> Result<()> {
    for gradient in [Bf16, F32] {
        let tensors = (in_precisions(Bf16, gradient), &[vec![4096]][..]);
        let mut run = Run::declared(
            rig.engine(),
            tensors,
            &[[1.5; 4096]],
            Optimizer::builder(Sgd::new(1e-4)),
        )?;
        assert_eq!(run.params.layout().arenas[0].used_bytes, 2 * 4096);
        run.repeat(&[[1.0; 4096]], 200)?;
        assert_within(&[mean(&run.weights()?) as f32], &[1.48], 5e-4);
    }
    Ok(())
}

fn no_nan_is_rounded_into_a_number(rig: &Rig) -> Result<()> {
    let highest = [0x7fff_ffff, 0xffff_ffff].map(f32::from_bits).repeat(32);
    // In its own gradient, and then through the norm from another tensor's.
    for (gradient, clips) in [(F32, false), (Bf16, false), (Bf16, true)] {
        let tensors = in_precisions(Bf16, gradient).add("0", [64]).gradient_precision(F32);
        let params = tensors.add("1", [64]).build(rig.engine())?;
        let builder = Optimizer::builder(AdamW::new(0.1)).state("default", Bf16);
        let mut run = Run { optimizer: builder.build(&params)?, params };
        run.optimizer.set_clip_norm(clips.then_some(1.0))?;
        run.step(&[if clips { &[1.0; 64][..] } else { &highest }, &highest])?;
        assert!([run.weights()?, run.moments("exp_avg")?].concat().iter().all(|x| x.is_nan()));
    }
    Ok(())
}

/// All that format version 3 added, after three steps. The fixture is of this.
fn elaborate(engine: &Engine) -> Result<Run> {
    let builder = Optimizer::builder(AdamW::new(0.01))
        .state("default", Bf16)
        .loss_scale(LossScale::dynamic().initial(4.0).floor(2.0))
        .average(0.9)
        .average_warm_up(true);
    let tensors = (in_precisions(Bf16, Bf16), &[vec![37], vec![3, 3]][..]);
    let mut run = Run::declared(engine, tensors, &random(0, &[37, 9]), builder)?;
    for seed in 1..4 {
        let gradients = random(seed, &[37, 9]);
        run.set_gradients(&gradients)?;
        run.optimizer.step_rows(
            &mut run.params,
            &ActiveRows::new().indices("1", &[1], &gradients[1][..3]),
        )?;
    }
    Ok(run)
}

fn format_version_3_opens_whole_and_resumes_exactly(rig: &Rig) -> Result<()> {
    let resumed = |bytes: &[u8]| {
        let checkpoint = Checkpoint::from_bytes(bytes)?;
        let mut params = checkpoint.params().build(rig.engine())?;
        Result::<_>::Ok(Run {
            optimizer: Optimizer::from_checkpoint(&mut params, &checkpoint)?,
            params,
        })
    };
    let mut whole = elaborate(rig.engine())?;
    let mut second = resumed(&whole.snapshot()?.0)?;
    assert_eq!(second.params.weights("0")?.precision(), Bf16);
    assert_eq!(second.train(4..8)?.snapshot()?, whole.train(4..8)?.snapshot()?);

    let file = include_bytes!("../../fixtures/checkpoint-v3.safetensors");
    resumed(file)?.snapshot()?.assert_holds(file);
    Ok(())
}

fn rows_are_rebuilt_and_written(rig: &Rig) -> Result<()> {
    for (count, width) in [(5, 3), (4, 1), (TIGHT, 3)] {
        let mut want = rounded(&random(0, &[count * width])[0]);
        let tensors = (in_precisions(Bf16, F16), &[vec![count, width]][..]);
        let mut run =
            Run::declared(rig.engine(), tensors, &[&want], Optimizer::builder(Sgd::new(0.1)))?;
        for (seed, rows) in (1..).zip([0..1, 1..2, 1..3, 2..2, count - 1..count, 1..count - 1]) {
            let values = &random(seed, &[rows.len() * width])[0];
            run.params.weights("0")?.write_rows(rows.clone(), values)?;
            want[rows.start * width..rows.end * width].copy_from_slice(&rounded(values));
            assert_same_bits(&run.weights()?, &want);
        }
        let sources = (0..count).rev().map(RowSource::Copy).chain([RowSource::Zero]);
        run.optimizer.edit(&mut run.params, Edit::new().rebuild("0", sources))?;
        let reversed = want.chunks(width).rev().flatten().copied().chain(vec![0.0; width]);
        assert_same_bits(&run.weights()?, &Vec::from_iter(reversed));

        let weights = run.params.weights("0")?;
        assert_fails!(weights.write_rows(0..count + 2, &[0.0]), Tensor, "rows, so not");
        assert_fails!(weights.write_rows(0..1, &[0.0; 4]), Tensor, "in rows 0..1, not 4");
    }
    Ok(())
}

fn other_precisions_and_uses_are_refused(rig: &Rig) -> Result<()> {
    for precision in [F16, Int8] {
        assert_fails!(
            in_precisions(precision, F32).add("w", [2]).build(rig.engine()),
            Tensor,
            "weights of"
        );
    }
    assert_fails!(
        in_precisions(Bf16, F32).add_slices("w", [2]).build(rig.engine()),
        Tensor,
        "in a slice"
    );
    let params = in_precisions(Bf16, F32).add("w", [2, 2]).build(rig.engine())?;
    let copying = Optimizer::builder(Sgd::new(0.1)).half_copy("default", F16);
    assert_fails!(copying.build(&params), Tensor, "has bf16 weights");
    assert_fails!(Dictionary::over(&params.weights("w")?).build(rig.engine()), Tensor, "not f32");
    Ok(())
}
