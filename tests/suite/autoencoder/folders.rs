//! Whole runs in a folder, and trainers that go on with them.

use std::{
    fs,
    io::ErrorKind,
    ops::ControlFlow::{Break, Continue},
    path::Path,
};

use wgfuse::{
    Autoencoder, CheckpointFile, Decay, Error, Matrix, Result, Trainer,
    check::Random,
    run::{Data, Event, Folder, Run, Settings, Summary},
};

use crate::rig::Rig;

suite! {
    Any: [a_run_that_its_observer_stops_resumes_bit_for_bit,],
    One: [
        a_trainer_follows_its_runs_schedule_and_hands_the_run_back,
        a_schedule_that_has_ended_is_stretched_or_taken_over,
        a_bad_checkpoint_beside_a_good_model_does_not_replace_it,
        a_folder_has_one_run_at_a_time,
    ],
}

const STEPS: u64 = 20;

fn rows() -> Vec<f32> {
    Random::new(0).normal(200 * 6)
}

/// A cosine run, which its observer stops after `last` steps.
fn fit(rig: &Rig, folder: Folder, last: u64) -> Result<Summary> {
    let (rows, mut settings) = (rows(), Settings::default());
    (settings.top, settings.steps, settings.batch) = (Some(3), Some(STEPS), Some(64));
    (settings.schedule, settings.warm_up) = (Some(Decay::Cosine), Some(3));
    let run = Run::new(folder, Matrix::new(&rows, 6)?.into()).settings(settings);
    run.fit(rig.engine(), |event| match event {
        Event::Stepped { step, .. } if step == last => Break(()),
        _ => Continue(()),
    })
}

fn trainer(rig: &Rig, folder: &Path) -> Result<Trainer> {
    Trainer::from_file(rig.engine(), &CheckpointFile::open(folder.join("checkpoint.safetensors"))?)
}

/// How far a step moves the encoder, at most.
fn step(trainer: &mut Trainer) -> Result<f32> {
    let weights = trainer.params().weights("encoder.weight")?;
    let before = weights.read().wait()?;
    trainer.step(Matrix::new(&rows(), 6)?)?;
    let moves = weights.read().wait()?.into_iter().zip(before).map(|(a, b)| (a - b).abs());
    Ok(moves.fold(0.0, f32::max))
}

fn a_run_that_its_observer_stops_resumes_bit_for_bit(rig: &Rig) -> Result<()> {
    let [whole, parts] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let want = fit(rig, Folder::vacant(&whole)?, u64::MAX)?;
    assert_fails!(fit(rig, Folder::vacant(&parts)?, 7), Interrupted, "interrupted");
    assert_eq!(trainer(rig, parts.path())?.metrics().wait()?.report.applied, 7);
    assert_eq!(fit(rig, Folder::resuming(&parts)?, u64::MAX)?.fvu, want.fvu);
    for file in ["checkpoint.safetensors", "sae.safetensors", "metrics.jsonl"] {
        let [whole, parts] = [&whole, &parts].map(|it| fs::read(it.path().join(file)).unwrap());
        assert!(whole == parts, "{file}");
    }

    let (rows, model) = (rows(), Autoencoder::open(&whole)?);
    let data = || Matrix::new(&rows, 6).map(Data::from);
    let scored = model.evaluate(rig.engine(), data()?, None, None, |_| Continue(()))?;
    assert!((scored.fvu.unwrap() - want.fvu).abs() < 1e-9 && scored.dead == want.dead);
    let features = model.features(rig.engine(), data()?, 2, None, |_| Continue(()))?;
    let rate: f64 = features.iter().map(|feature| feature.firing_rate).sum();
    assert!((rate - scored.mean_active).abs() < 1e-9);
    Ok(())
}

fn a_trainer_follows_its_runs_schedule_and_hands_the_run_back(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    assert_fails!(fit(rig, Folder::vacant(&folder)?, 7), Interrupted, "");
    let [mut following, mut led] = [(); 2].map(|()| trainer(rig, folder.path()).unwrap());
    for taken in 7..12 {
        led.optimizer_mut()
            .set_lr_factor(wgfuse::Schedule::cosine(STEPS).warm_up(3).factor(taken))?;
        assert_eq!(step(&mut following)?, step(&mut led)?);
    }
    following.save(folder.path().join("checkpoint.safetensors"), &[])?;
    fit(rig, Folder::resuming(&folder)?, u64::MAX)?;
    assert_eq!(trainer(rig, folder.path())?.metrics().wait()?.report.applied, STEPS);
    Ok(())
}

fn a_schedule_that_has_ended_is_stretched_or_taken_over(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    fit(rig, Folder::vacant(&folder)?, u64::MAX)?;
    let [mut stretched, mut taken_over] = [(); 2].map(|()| trainer(rig, folder.path()).unwrap());
    assert_fails!(step(&mut stretched), Setting, "fell to 0 at step 20");
    assert_fails!(stretched.set_steps(STEPS - 1), Setting, "20 steps taken");
    stretched.set_steps(100 * STEPS)?;
    taken_over.optimizer_mut().set_lr_factor(1.0)?;
    for trainer in [stretched, taken_over] {
        let mut again = Trainer::from_checkpoint(rig.engine(), &trainer.checkpoint().wait()?)?;
        assert!(step(&mut again)? > 5e-4);
    }
    assert_fails!(super::sized(4, 6, 1).build(rig.engine())?.set_steps(9), Setting, "steps");

    // Any factor takes it over, even the schedule's last, and the run then goes on from those steps.
    let mut pinned = trainer(rig, folder.path())?;
    let last = wgfuse::Schedule::cosine(STEPS).warm_up(3).factor(STEPS - 1);
    pinned.optimizer_mut().set_lr_factor(last)?;
    step(&mut pinned)?;
    pinned.save(folder.path().join("checkpoint.safetensors"), &[])?;
    step(&mut trainer(rig, folder.path())?)?;
    let rows = rows();
    let resumed = Run::new(Folder::resuming(&folder)?, Matrix::new(&rows, 6)?.into());
    assert_eq!(resumed.fit(rig.engine(), |_| Continue(()))?.steps, STEPS + 1);
    Ok(())
}

fn a_bad_checkpoint_beside_a_good_model_does_not_replace_it(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    assert_fails!(fit(rig, Folder::vacant(&folder)?, 7), Interrupted, "");
    let (good, mut wrecked) = (Autoencoder::open(&folder)?, trainer(rig, folder.path())?);
    wrecked.optimizer_mut().set_lr_factor(5000.0)?;
    step(&mut wrecked)?;
    wrecked.save(folder.path().join("checkpoint.safetensors"), &[])?;
    assert_fails!(fit(rig, Folder::resuming(&folder)?, u64::MAX), Diverged, "is kept");
    assert!(Autoencoder::open(&folder)? == good);
    Ok(())
}

fn a_folder_has_one_run_at_a_time(rig: &Rig) -> Result<()> {
    let parent = tempfile::tempdir().unwrap();
    let (path, lock) = (parent.path().join("run"), parent.path().join("run/.wgfuse.lock"));
    let kind = |folder: Result<Folder>| match folder {
        Err(Error::Io { cause, .. }) => cause.kind(),
        other => panic!("{other:?}"),
    };
    let (unused, latecomer) = (Folder::vacant(&path)?, fs::File::open(&lock).unwrap());
    drop(unused);
    assert!(!path.exists() && latecomer.metadata().unwrap().len() > 0);

    // One that opened the lock's file as a run ended must still keep the next one out.
    let (used, latecomer) = (Folder::vacant(&path)?, fs::File::open(&lock).unwrap());
    assert_eq!(kind(Folder::overwriting(&path)), ErrorKind::ResourceBusy);
    fit(rig, used, u64::MAX)?;
    latecomer.lock().unwrap();
    assert_eq!(kind(Folder::overwriting(&path)), ErrorKind::ResourceBusy);
    latecomer.unlock().unwrap();
    assert_eq!(kind(Folder::vacant(&path)), ErrorKind::AlreadyExists);
    Ok(())
}
