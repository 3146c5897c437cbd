use wgfuse::{
    Adam, Autoencoder, Checkpoint, Engine, Matrix, Optimizer, Params, Result, Tensor, Trainer,
    check::Random, wgpu,
};

use super::{length, planted_rows, sized, snapshot, step, train, weights};
use crate::{
    gpu,
    rig::{Rig, assert_close, assert_same_bits, with_threads},
};

suite! {
    Any: [
        it_starts_tied_and_at_the_first_batchs_mean,
        planted_atoms_are_recovered,
        the_auxiliary_loss_revives_dead_atoms,
        a_batch_with_no_variance_or_a_nan_is_skipped,
        a_seed_repeats_and_a_checkpoint_resumes,
        a_tensor_is_as_good_as_rows,
        a_model_survives_its_files,
        bad_input_is_refused,
    ],
    Cpu: [threads_and_instruction_sets_change_no_bit,],
    Gpu: [what_a_gpu_cannot_walk_is_refused_at_once,],
    Wgpu: [recorded_steps_equal_submitted_ones, a_step_that_fails_records_nothing,],
    RoomyWgpu: [the_screen_changes_no_step,],
}

fn it_starts_tied_and_at_the_first_batchs_mean(rig: &Rig) -> Result<()> {
    let still = Optimizer::builder(Adam::new(0.0));
    let mut trainer = sized(5, 2, 1).optimizer(still.clone()).build(rig.engine())?;
    let model = trainer.autoencoder().wait()?;
    let shortened = Vec::from_iter(model.decoder_weights().iter().map(|x| x * 0.6));
    assert_same_bits(model.encoder_weights(), &shortened);
    assert_close(&Vec::from_iter(model.decoder_weights().chunks(2).map(length)), &[1.0; 5], 1e-6);
    assert_eq!(trainer.metrics().wait()?.fvu, None);

    let mut given =
        sized(5, 2, 1).optimizer(still).decoder_bias(&[7.0, 8.0]).build(rig.engine())?;
    for batch in [[f32::NAN; 4], [1.0, 2.0, 3.0, 6.0], [9.0, 9.0, 0.0, 0.0]] {
        step(&mut trainer, &batch)?;
        step(&mut given, &batch)?;
        assert!(weights(&trainer)?[3].iter().all(|x| x.is_finite()));
    }
    assert_eq!([&weights(&trainer)?[3], &weights(&given)?[3]], [&[2.0, 4.0], &[7.0, 8.0]]);
    Ok(())
}

fn planted_atoms_are_recovered(rig: &Rig) -> Result<()> {
    let (width, mut random) = (24, Random::new(5));
    let planted = random.normal(40 * width);
    let builder = sized(64, width, 2).optimizer(Optimizer::builder(Adam::new(0.02)));
    let mut trainer = builder.auxiliary_weight(0.03).dead_after(2000).build(rig.engine())?;
    for _ in 0..250 {
        step(&mut trainer, &planted_rows(&mut random, &planted, width, 128))?;
    }
    let model = trainer.autoencoder().wait()?;
    let learned = model.decoder_weights().chunks(width);
    assert_close(&Vec::from_iter(learned.clone().map(length)), &[1.0; 64], 1e-6);
    let recovered = planted.chunks(width).filter(|atom| {
        let dot = |other: &[f32]| atom.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
        learned.clone().any(|other| dot(other) >= 0.95 * length(atom))
    });
    let recovered = recovered.count();
    assert!(recovered >= 38, "{recovered} of 40");
    Ok(())
}

fn the_auxiliary_loss_revives_dead_atoms(rig: &Rig) -> Result<()> {
    let [without, with] = [0.0, 1.0].map(|weight| {
        let builder = sized(16, 6, 1).optimizer(Optimizer::builder(Adam::new(0.02)));
        let mut trainer = builder.auxiliary_weight(weight).dead_after(256).build(rig.engine())?;
        // These atoms score a tenth of what the others do.
        let encoder = trainer.params().weights("encoder.weight")?;
        let mut values = encoder.read().wait()?;
        values[..6 * 6].iter_mut().for_each(|x| *x *= 0.1);
        encoder.write(&values)?;
        train(&mut trainer, 64 * 6, 0..80)?;
        trainer.metrics().wait()
    });
    let (without, with) = (without?.dead, with?.dead);
    assert!(without >= 4 && with <= 1, "{without} dead without it, and {with} with it");
    Ok(())
}

fn a_batch_with_no_variance_or_a_nan_is_skipped(rig: &Rig) -> Result<()> {
    for frozen in [&[][..], &["b_dec"], &["b_dec", "W_dec", "encoder.bias"]] {
        let adam = Optimizer::builder(Adam::new(0.1)).freeze(frozen);
        let mut trainer = sized(9, 3, 2).optimizer(adam).dead_after(20).build(rig.engine())?;
        train(&mut trainer, 30, 0..2)?;
        let state = |trainer: &mut Trainer| {
            let moments = trainer.optimizer().read_moment("encoder.weight", "exp_avg").wait()?;
            let patience = trainer.params().weights("patience")?.read().wait()?;
            Result::<_>::Ok([weights(trainer)?.concat(), moments, patience].concat())
        };
        let before = state(&mut trainer)?;
        let spoiled = |x| [vec![0.5; 299], vec![x]].concat();
        let batches = [[0.1, 0.7, -3.3].repeat(100), vec![1.0, 2.0, 3.0]];
        for batch in batches.into_iter().chain([f32::NAN, f32::INFINITY, 1e30].map(spoiled)) {
            step(&mut trainer, &batch)?;
            assert_eq!(trainer.metrics().wait()?.fvu, None);
        }
        assert_same_bits(&state(&mut trainer)?, &before);
        let report = trainer.metrics().wait()?.report;
        assert_eq!((report.applied, report.skipped), (2, 5));
    }
    Ok(())
}

fn eventful<'a>(seed: u64) -> wgfuse::TrainerBuilder<'a> {
    let adam = Optimizer::builder(Adam::new(0.01)).clip_norm(0.1);
    sized(70, 8, 2).optimizer(adam).auxiliary_weight(0.1).dead_after(30).seed(seed)
}

fn a_seed_repeats_and_a_checkpoint_resumes(rig: &Rig) -> Result<()> {
    let [mut whole, mut first, mut other] =
        [1, 1, 2].map(|seed| eventful(seed).build(rig.engine()).unwrap());
    train(&mut whole, 160, 0..8)?;
    train(&mut other, 160, 0..8)?;
    train(&mut first, 160, 0..4)?;
    let mut resumed =
        Trainer::from_checkpoint(rig.engine(), &Checkpoint::from_bytes(snapshot(&first)?)?)?;
    let dead = resumed.metrics().wait()?.dead;
    assert!(dead > 0 && dead == first.metrics().wait()?.dead);
    train(&mut resumed, 160, 4..8)?;
    assert!(snapshot(&resumed)? == snapshot(&whole)? && weights(&other)? != weights(&whole)?);

    let params = Params::builder().add("W_dec", [70, 8]).build(rig.engine())?;
    let foreign = Optimizer::builder(Adam::new(0.01)).build(&params)?.checkpoint(&params).wait()?;
    assert_fails!(Trainer::from_checkpoint(rig.engine(), &foreign), Mismatch, "trainer");
    Ok(())
}

fn a_tensor_is_as_good_as_rows(rig: &Rig) -> Result<()> {
    let [mut from_rows, mut from_tensor] =
        [(); 2].map(|()| eventful(1).build(rig.engine()).unwrap());
    for (seed, rows) in [20, 3, 50].into_iter().enumerate() {
        let batch = Params::builder().add("x", [rows, 2, 4]).build(rig.engine())?.weights("x")?;
        let values = Random::new(seed as u64).normal(rows * 8);
        batch.write(&values)?;
        from_tensor.step_on(&batch)?;
        step(&mut from_rows, &values)?;
        [&mut from_rows, &mut from_tensor].into_iter().try_for_each(|t| t.set_top(seed + 5))?;
    }
    assert!(snapshot(&from_rows)? == snapshot(&from_tensor)?);
    assert_eq!(from_rows.autoencoder().wait()?.top(), 7);
    Ok(())
}

fn a_model_survives_its_files(rig: &Rig) -> Result<()> {
    let mut trainer = eventful(1).build(rig.engine())?;
    train(&mut trainer, 160, 0..2)?;
    let (model, folder) = (trainer.autoencoder().wait()?, tempfile::tempdir().unwrap());
    model.save(folder.path().join("new"))?;
    assert_eq!(Autoencoder::open(folder.path().join("new"))?, model);

    let [(_, config), (_, tensors)] = model.to_files()?;
    let config = String::from_utf8(config).unwrap();
    for (from, to, cause) in [
        ("\"topk\"", "\"groupmax\"", "activation"),
        ("\"transcode\": false", "\"transcode\": 1", "transcode"),
        ("\"skip_connection\": false", "\"skip_connection\": true", "W_skip"),
        ("\"multi_topk\": false", "\"novelty\": 3", "novelty"),
        ("\"k\": 2", "\"k\": 71", "top"),
        ("\"d_in\": 8", "\"d_in\": 9", "[70, 9]"),
        ("\"d_in\": 8", "\"d_in\": -8", "d_in"),
        ("{", "", "damaged"),
    ] {
        let changed = config.replace(from, to);
        assert_fails!(Autoencoder::from_files(changed.as_bytes(), tensors.clone()), Format, cause);
    }
    Ok(())
}

fn bad_input_is_refused(rig: &Rig) -> Result<()> {
    let engine = rig.engine();
    assert_fails!(sized(0, 2, 1).build(engine), Setting, "atoms");
    assert_fails!(sized(2, 0, 1).build(engine), Setting, "width");
    assert_fails!(sized(2, 2, 0).build(engine), Setting, "top");
    assert_fails!(sized(2, 2, 3).build(engine), Setting, "top");
    assert_fails!(sized(usize::MAX, 2, 3).build(engine), Limit, "atoms");
    assert_fails!(sized(2, 2, 1).dead_after(0).build(engine), Setting, "dead_after");
    assert_fails!(sized(2, 2, 1).auxiliary_weight(f64::NAN).build(engine), Setting, "auxiliary");
    assert_fails!(sized(2, 2, 1).decoder_bias(&[0.0]).build(engine), Tensor, "b_dec");
    assert_fails!(sized(2, 2, 1).decoder_bias(&[0.0, f32::NAN]).build(engine), Tensor, "NaN");

    let mut trainer = sized(4, 2, 1).build(engine)?;
    let before = snapshot(&trainer)?;
    assert_fails!(trainer.step(Matrix::new(&[0.0; 6], 3)?), Shape, "width 2");
    assert_fails!(trainer.step(Matrix::new::<f32>(&[], 2)?), Shape, "0×2");
    assert_fails!(trainer.set_top(5), Setting, "top");
    let foreign = Params::builder().add("x", [3, 2]).build(&Engine::cpu())?.weights("x")?;
    assert_fails!(trainer.step_on(&foreign), Tensor, "another engine");
    if rig.tight {
        assert_fails!(step(&mut trainer, &vec![0.0; crate::rig::TIGHT + 2]), Limit, "rows");
    }
    trainer.optimizer_mut().set_skip_non_finite(false)?;
    assert_fails!(step(&mut trainer, &[1.0; 4]), Setting, "skip_non_finite");
    trainer.optimizer_mut().set_skip_non_finite(true)?;
    assert!(snapshot(&trainer)? == before);
    Ok(())
}

fn threads_and_instruction_sets_change_no_bit(rig: &Rig) -> Result<()> {
    let run = |engine: &Engine| {
        let mut trainer = sized(1100, 37, 4).auxiliary_weight(0.1).dead_after(300).build(engine)?;
        train(&mut trainer, 300 * 37, 0..3)?;
        snapshot(&trainer)
    };
    assert!(with_threads(5, || run(rig.engine()))? == with_threads(1, || run(&Engine::cpu()))?);
    Ok(())
}

fn recorded_steps_equal_submitted_ones(rig: &Rig) -> Result<()> {
    let engine = &rig.fresh();
    let [mut submitted, mut recorded] = [(); 2].map(|()| eventful(1).build(engine).unwrap());
    let values = Random::new(0).normal(1 + 4 * 160);
    let buffer = gpu::buffer(engine, &values);
    let batch =
        |i: usize| Tensor::from_buffer(engine, "x", [20, 8], gpu::range(&buffer, 1 + 160 * i, 160));

    recorded.record(&mut gpu::encoder(engine), &batch(3)?)?;
    let (mut encoder, before) = (gpu::encoder(engine), engine.counters());
    (0..4).try_for_each(|i| recorded.record(&mut encoder, &batch(i)?))?;
    let after = engine.counters();
    assert_eq!((after.submits, after.pipeline_misses), (before.submits, before.pipeline_misses));
    gpu::submit(engine, encoder);

    values[1..].chunks(160).try_for_each(|batch| step(&mut submitted, batch))?;
    assert!(snapshot(&recorded)? == snapshot(&submitted)?);
    Ok(())
}

fn what_a_gpu_cannot_walk_is_refused_at_once(rig: &Rig) -> Result<()> {
    assert_fails!(sized(2, 20_000, 1).build(rig.engine()), Limit, "width up to 16384");
    if !rig.tight {
        let mut trainer = sized(16_385, 1, 1).build(rig.engine())?;
        assert_fails!(trainer.set_top(16_385), Limit, "top up to 16384");
        assert_eq!(trainer.top(), 1);
    }
    Ok(())
}

fn a_step_that_fails_records_nothing(rig: &Rig) -> Result<()> {
    // Only the last stage has a workgroup for each atom, and so too many.
    let limits = wgpu::Limits { max_compute_workgroups_per_dimension: 8, ..Default::default() };
    let engine = &rig.builder.clone().limits(limits).build()?;
    let mut trainer = sized(600, 2, 1).build(engine)?;
    let batch = Params::builder().add("x", [4, 2]).build(engine)?.weights("x")?;
    batch.write(&Random::new(0).normal(8))?;

    let (before, mut encoder) = (snapshot(&trainer)?, gpu::encoder(engine));
    assert_fails!(trainer.record(&mut encoder, &batch), Limit, "600 workgroups");
    gpu::submit(engine, encoder);
    assert_fails!(trainer.step_on(&batch), Limit, "600 workgroups");
    assert!(snapshot(&trainer)? == before);
    Ok(())
}

/// The least sizes that are screened. The rows take two batches, and the second step a renewed copy.
fn the_screen_changes_no_step(rig: &Rig) -> Result<()> {
    let rows = Random::new(0).normal(1040 * 256);
    let [plain, screened] = [false, true].map(|packs| {
        let engine = rig.builder.clone().packed_screen(packs).build()?;
        let optimizer = Optimizer::builder(Adam::new(0.02));
        let mut trainer = sized(4096, 256, 2).optimizer(optimizer).build(&engine)?;
        (0..2).try_for_each(|_| step(&mut trainer, &rows))?;
        Result::<_>::Ok((weights(&trainer)?.concat(), engine.counters().dispatches))
    });
    let (plain, screened) = (plain?, screened?);
    assert_same_bits(&screened.0, &plain.0);
    assert!(screened.1 > plain.1);
    Ok(())
}
