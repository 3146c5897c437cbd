use wgfuse::{
    AdaGrad, Adam, AdamW, Checkpoint, CheckpointFile, Engine, Lamb, LossScale, Optimizer, Params,
    Precision, Result, Sgd,
};

use super::{Run, assert_weights_close, ones, random};
use crate::rig::{Rig, assert_close, assert_same_bits};

suite! {
    Any: [
        resuming_keeps_the_moments,
        a_run_resumed_in_another_order_is_bit_identical,
        a_checkpoint_loads_on_another_back_end,
        format_version_1_opens_whole,
        what_could_not_be_opened_is_not_saved,
        a_large_checkpoint_is_finished_beside_the_frames,
        a_restarted_group_is_saved_as_restarted,
        a_mismatched_checkpoint_changes_nothing,
        a_streamed_file_is_the_checkpoint,
    ],
    Host: [
        damage_anywhere_is_noticed,
        slices_must_be_lent_to_be_loaded,
        a_note_changes_nothing_else,
        an_open_file_outlasts_a_save_but_not_a_write_into_it,
    ],
}

const LENS: [usize; 6] = [12, 5, 0, 1, 9, 3];

/// A run that uses everything that a checkpoint holds, after five steps. The fixture is of this.
fn elaborate(engine: &Engine) -> Result<Run> {
    let builder = Optimizer::builder(AdamW::new(0.01).amsgrad(true))
        .group("a/b \"é\"", ["1"], Sgd::new(0.1).momentum(0.9).dampening(0.5))
        .group("sums", ["3"], AdaGrad::new(0.1).lr_decay(0.1))
        .group("trust", ["4"], Lamb::new(0.01).max_trust_ratio(None))
        .column_scales("trust", [1.0, 0.1, 2.0])
        .freeze(["5"])
        .clip_norm(0.5)
        .loss_scale(LossScale::dynamic().initial(2.0).growth(2.0, 3))
        .average(0.9)
        .zero_gradients(true);
    let shapes = [vec![3, 4], vec![5], vec![0], vec![], vec![3, 3], vec![3]];
    let mut run = Run::shaped(engine, &shapes, &random(0, &LENS), builder)?;
    run.step(&LENS.map(|len| vec![f32::NAN; len]))?;
    run.optimizer.set_lr_factor(0.7)?;
    run.train(1..4)?.set_gradients(&ones(&LENS))?;
    run.optimizer.step_except(&mut run.params, ["1"])?;
    Ok(run)
}

fn resumed(engine: &Engine, checkpoint: &Checkpoint) -> Result<Run> {
    let tensors: Vec<_> = checkpoint.tensors().collect();
    let backwards = tensors
        .into_iter()
        .rev()
        .fold(Params::builder(), |all, (name, shape)| all.add(name, shape));
    let mut params = backwards.build(engine)?;
    Ok(Run { optimizer: Optimizer::from_checkpoint(&mut params, checkpoint)?, params })
}

/// The bytes with one piece of text replaced by another as long.
fn altered(bytes: &[u8], from: &str, to: &str) -> Vec<u8> {
    let at = bytes.windows(from.len()).position(|window| window == from.as_bytes()).unwrap();
    [&bytes[..at], to.as_bytes(), &bytes[at + to.len()..]].concat()
}

fn resuming_keeps_the_moments(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.safetensors");
    let start = || Run::new(rig.engine(), &[[0.0]], Optimizer::builder(Adam::new(0.1)));
    let (mut unbroken, mut resumed) = (start()?, start()?);
    unbroken.optimizer.save(&unbroken.params, &path)?;
    unbroken.step(&[[1.0]])?;
    unbroken.optimizer.save(&unbroken.params, &path)?;
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);

    let handle = resumed.params.weights("0")?;
    resumed.optimizer.load(&mut resumed.params, &Checkpoint::open(&path)?)?;
    unbroken.step(&[[-1.0]])?;
    resumed.step(&[[-1.0]])?;
    assert_close(&handle.read().wait()?, &[-0.094_736_84], 1e-6);
    assert_same_bits(&resumed.weights()?, &unbroken.weights()?);
    Ok(())
}

fn a_run_resumed_in_another_order_is_bit_identical(rig: &Rig) -> Result<()> {
    let mut unbroken = elaborate(rig.engine())?;
    let mut resumed = resumed(rig.engine(), &Checkpoint::from_bytes(unbroken.snapshot()?.0)?)?;
    assert_eq!(resumed.snapshot()?, unbroken.snapshot()?);
    assert_eq!(resumed.train(5..12)?.snapshot()?, unbroken.train(5..12)?.snapshot()?);
    assert_same_bits(&resumed.weights()?, &unbroken.weights()?);
    Ok(())
}

fn a_checkpoint_loads_on_another_back_end(rig: &Rig) -> Result<()> {
    let mut here = elaborate(rig.engine())?;
    let mut there =
        resumed(&Engine::reference(), &here.optimizer.checkpoint(&here.params).wait()?)?;
    assert_eq!(there.snapshot()?, here.snapshot()?);
    assert_weights_close(&there.train(5..8)?.weights()?, &here.train(5..8)?.weights()?, 2e-6);
    Ok(())
}

fn format_version_1_opens_whole(rig: &Rig) -> Result<()> {
    let file = include_bytes!("../../fixtures/checkpoint-v1.safetensors");
    let mut got = resumed(rig.engine(), &Checkpoint::from_bytes(file)?)?;
    let mut want = elaborate(&Engine::reference())?;
    got.snapshot()?.assert_holds(file);
    assert_eq!(got.counts()?, [4, 3, 4, 4, 4, 0]);
    assert_weights_close(&got.train(5..8)?.weights()?, &want.train(5..8)?.weights()?, 2e-6);

    // Its loss scale had no floor, and so falls below today's default.
    let scale = got.optimizer.report().wait()?.loss_scale;
    (0..10).try_for_each(|_| got.step(&LENS.map(|len| vec![f32::NAN; len])))?;
    assert_eq!(got.optimizer.report().wait()?.loss_scale, scale / 1024.0);
    assert!(scale < 1024.0);
    Ok(())
}

fn what_could_not_be_opened_is_not_saved(rig: &Rig) -> Result<()> {
    let (mut run, folder) = (elaborate(rig.engine())?, tempfile::tempdir().unwrap());
    let path = folder.path().join("run.safetensors");
    run.optimizer.save(&run.params, &path)?;
    for scale in [0.0, -1.0, 1e-40, f32::MAX, f32::INFINITY, f32::NAN] {
        run.optimizer.loss_scale().write(&[scale])?;
        assert_fails!(run.optimizer.save(&run.params, &path), Setting, "loss_scale has been set");
        assert_fails!(run.optimizer.checkpoint(&run.params).wait(), Setting, "loss_scale");
        CheckpointFile::open(&path)?;
    }
    run.optimizer.set_loss_scale(LossScale::fixed(2.0))?;
    Checkpoint::from_bytes(run.snapshot()?.0).map(drop)
}

fn a_large_checkpoint_is_finished_beside_the_frames(rig: &Rig) -> Result<()> {
    let mut run =
        Run::new(rig.engine(), &random(0, &[200_000]), Optimizer::builder(Adam::new(0.1)))?;
    let want = run.train(1..2)?.snapshot()?;
    let mut pending = run.optimizer.checkpoint(&run.params);
    run.train(2..3)?;
    let got = std::iter::repeat_with(|| pending.try_take()).flatten().next().unwrap()?;
    assert!(got.as_bytes() == want.0);
    assert_fails!(pending.try_take().unwrap(), Stale, "taken");
    Ok(())
}

fn a_restarted_group_is_saved_as_restarted(rig: &Rig) -> Result<()> {
    let mut run = Run::new(rig.engine(), &[[0.0]], Optimizer::builder(Adam::new(0.1)))?;
    run.train(0..3)?.optimizer.set_rule("default", Sgd::new(0.1).momentum(0.9))?;
    for count in 0..2 {
        assert_eq!(
            resumed(rig.engine(), &run.optimizer.checkpoint(&run.params).wait()?)?.counts()?,
            [count]
        );
        run.train(3..4)?;
    }
    Ok(())
}

fn a_mismatched_checkpoint_changes_nothing(rig: &Rig) -> Result<()> {
    let adam = Optimizer::builder(Adam::new(0.1));
    let mut run = Run::new(rig.engine(), &random(0, &[2, 3]), adam.clone())?;
    let before = run.train(1..3)?.snapshot()?;
    for (lens, builder, cause) in [
        (&[2][..], adam.clone(), "it has no \"1\""),
        (&[2, 3, 1], adam.clone(), "the model has no \"2\""),
        (&[2, 4], adam, "\"1\" has shape [4], not [3]"),
        (&[2, 3], Optimizer::builder(AdamW::new(0.1)), "by adamw, not adam"),
    ] {
        let other =
            Checkpoint::from_bytes(Run::new(rig.engine(), &ones(lens), builder)?.snapshot()?.0)?;
        assert_fails!(run.optimizer.load(&mut run.params, &other), Mismatch, cause);
    }
    assert_eq!(run.snapshot()?, before);
    Ok(())
}

fn damage_anywhere_is_noticed(rig: &Rig) -> Result<()> {
    let bytes = elaborate(rig.engine())?.snapshot()?.0;
    let original = resumed(rig.engine(), &Checkpoint::from_bytes(&*bytes)?)?.snapshot()?;
    for at in 0..bytes.len() {
        assert_fails!(Checkpoint::from_bytes(&bytes[..at]), Format, "the checkpoint");
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        if let Ok(harmless) = Checkpoint::from_bytes(flipped) {
            assert_eq!(resumed(rig.engine(), &harmless)?.snapshot()?, original, "byte {at}");
        }
    }
    assert_fails!(Checkpoint::from_bytes(altered(&bytes, "0.01", "0.02")), Format, "checksum");
    assert_fails!(
        Checkpoint::from_bytes(altered(&bytes, r#"version\":3"#, r#"version\":4"#)),
        Version,
        "version 4"
    );
    assert_fails!(
        Checkpoint::from_bytes(include_bytes!("../../cases/sgd.safetensors")),
        Format,
        "not a wgfuse checkpoint"
    );
    assert_fails!(Checkpoint::open("no such file"), Io, "no such file");
    Ok(())
}

fn slices_must_be_lent_to_be_loaded(rig: &Rig) -> Result<()> {
    let checkpoint = Checkpoint::from_bytes(
        Run::new(rig.engine(), &[[1.0], [2.0]], Optimizer::builder(Adam::new(0.1)))?.snapshot()?.0,
    )?;
    let mut params = Params::builder().add("0", [1]).add_slices("1", [1]).build(rig.engine())?;
    assert_fails!(Optimizer::from_checkpoint(&mut params, &checkpoint), Stale, "lend");
    assert_eq!(params.weights("0")?.read().wait()?, [0.0]);
    let mut weights = [0.0];
    params.lend([(&mut weights[..], &mut [0.0][..])], |params| {
        Optimizer::from_checkpoint(params, &checkpoint)
    })?;
    assert_eq!(weights, [2.0]);
    Ok(())
}

fn a_streamed_file_is_the_checkpoint(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.safetensors");
    // The long ones take more than one batch, and end within a word and within a block.
    let lens = [(1 << 20) + 33, 3, (1 << 20) + 77, 0];
    let builder = Optimizer::builder(Adam::new(0.1))
        .group("bytes", ["2"], Adam::new(0.1))
        .state("default", Precision::Bf16)
        .state("bytes", Precision::Int8);
    let weights = random(0, &lens);
    let mut large = Run::new(rig.engine(), &weights, builder)?;
    for (index, values) in weights.iter().enumerate() {
        large.optimizer.write_moment(&index.to_string(), "exp_avg", values)?;
    }
    for run in [large, elaborate(rig.engine())?] {
        run.optimizer.save_with_notes(&run.params, &path, &[("epoch", "3")])?;
        let whole = run.optimizer.checkpoint(&run.params).wait()?.with_note("epoch", "3")?;
        assert!(std::fs::read(&path).unwrap() == whole.as_bytes());

        let file = CheckpointFile::open(&path)?;
        let mut params = file.params().build(rig.engine())?;
        let mut again = Run { optimizer: Optimizer::from_file(&mut params, &file)?, params };
        assert_eq!((again.snapshot()?, file.note("epoch")), (run.snapshot()?, Some("3")));
        assert_same_bits(&again.weights()?, &run.weights()?);
        again.optimizer.write_step_count("1", 99)?;
        again.optimizer.load_file(&mut again.params, &file)?;
        assert_eq!(again.counts()?, run.counts()?);
    }
    Ok(())
}

fn a_note_changes_nothing_else(rig: &Rig) -> Result<()> {
    let summed = include_bytes!("../../fixtures/checkpoint-v1.safetensors");
    // Another program may leave the checksum out.
    let tensors = safetensors::SafeTensors::deserialize(summed).unwrap().tensors();
    let metadata = safetensors::SafeTensors::read_metadata(summed).unwrap().1.metadata().clone();
    let bare =
        safetensors::serialize(tensors.into_iter().filter(|(name, _)| name != "crc32"), metadata);
    for bytes in [summed.to_vec(), bare.unwrap()] {
        let mut checkpoint = Checkpoint::from_bytes(bytes)?;
        let want = resumed(rig.engine(), &checkpoint)?.snapshot()?;
        for text in ["é\n".repeat(5000), "short".into()] {
            let bytes = checkpoint.with_note("key", &text)?.as_bytes().to_vec();
            assert_fails!(
                Checkpoint::from_bytes(altered(&bytes, "0.01", "0.02")),
                Format,
                "checksum"
            );
            checkpoint = Checkpoint::from_bytes(bytes)?;
            assert_eq!(checkpoint.note("key"), Some(&*text));
            assert_eq!(resumed(rig.engine(), &checkpoint)?.snapshot()?, want);
        }
    }
    Ok(())
}

fn an_open_file_outlasts_a_save_but_not_a_write_into_it(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut run) = (folder.path().join("run"), elaborate(rig.engine())?);
    run.optimizer.save(&run.params, &path)?;
    let (file, before) = (CheckpointFile::open(&path)?, run.snapshot()?);
    run.train(5..6)?;
    run.optimizer.save(&run.params, &path)?;
    run.optimizer.load_file(&mut run.params, &file)?;
    assert_eq!(run.snapshot()?, before);

    let file = CheckpointFile::open(&path)?;
    let other = std::fs::File::options().write(true).open(&path).unwrap();
    other.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_fails!(run.optimizer.load_file(&mut run.params, &file), Io, "was changed");
    other.set_len(999).unwrap();
    assert_fails!(CheckpointFile::open(&path), Format, "truncated");
    Ok(())
}
