use wgfuse::{
    Adam, Architecture, CheckpointFile, Error, Matrix, Optimizer, Result, Schedule, TrainerBuilder,
    Verdict,
    check::Random,
    run::{Stream, Warning},
};

use super::{sized, snapshot, step, weights};
use crate::rig::Rig;

suite! {
    Kernels: [the_first_batches_become_the_sample, skipped_batches_are_warned_of,],
    Cpu: [
        outliers_are_warned_of_or_dropped,
        divergence_is_an_error_and_a_bad_patch_is_not,
        a_stream_resumes_at_any_step,
    ],
}

fn stream(rig: &Rig, builder: TrainerBuilder<'_>) -> Result<Stream> {
    Stream::new(builder.build(rig.engine())?)
}

fn feed(stream: &mut Stream, batch: &[f32]) -> Result<Vec<Warning>> {
    stream.step(Matrix::new(batch, 4)?)
}

/// Rows of which one in 64 is far larger than the rest.
fn with_outliers(seed: u64) -> Vec<f32> {
    let mut batch = Random::new(seed).normal(128 * 4);
    batch.chunks_mut(4).step_by(64).for_each(|row| row.fill(100.0));
    batch
}

fn the_first_batches_become_the_sample(rig: &Rig) -> Result<()> {
    let (rows, cuts) = (Random::new(0).normal(2300 * 4), [0, 4, 1000, 2100, 2300]);
    for architecture in [Architecture::TopK, Architecture::BatchTopK] {
        let optimizer = Optimizer::builder(Adam::new(0.01)).average(0.5);
        let builder = sized(16, 4, 2).architecture(architecture).optimizer(optimizer).seed(7);
        let builder = builder.schedule(Schedule::cosine(9).warm_up(2).floor(0.1));
        let mut got = stream(rig, builder.clone())?;
        let mut want = builder.sample(Matrix::new(&rows[..2100 * 4], 4)?).build(rig.engine())?;
        for ends in cuts.windows(2) {
            feed(&mut got, &rows[4 * ends[0]..4 * ends[1]])?;
            step(&mut want, &rows[4 * ends[0]..4 * ends[1]])?;
        }
        assert!(snapshot(got.trainer())? == snapshot(&want)?);
    }
    Ok(())
}

fn skipped_batches_are_warned_of(rig: &Rig) -> Result<()> {
    let (mut stream, mut counts) = (stream(rig, sized(16, 4, 2))?, Vec::new());
    for seed in 0..20 {
        let mut batch = Random::new(seed).normal(32);
        batch[5] = f32::NAN;
        for warning in feed(&mut stream, &batch)? {
            let Warning::Skipped { count, .. } = warning else { panic!("{warning}") };
            counts.push(count);
        }
    }
    assert!(matches!(counts[..], [1..=4, 10..=13]), "{counts:?}");
    feed(&mut stream, &Random::new(0).normal(2048 * 4))?;
    let report = stream.trainer().metrics().wait()?.report;
    assert_eq!((report.applied, report.skipped), (1, 20));
    Ok(())
}

fn outliers_are_warned_of_or_dropped(rig: &Rig) -> Result<()> {
    let [mut plain, careful, mut clean] = [(); 3].map(|()| stream(rig, sized(16, 4, 2)).unwrap());
    let (mut careful, mut warnings) = (careful.drop_outliers(4.0)?, Vec::new());
    for batch in (0..20).map(with_outliers) {
        warnings.extend(feed(&mut plain, &batch)?);
        let others = feed(&mut careful, &batch)?;
        assert!(others.is_empty(), "{others:?}");
        let ordinary = Vec::from_iter(batch.iter().copied().filter(|&x| x != 100.0));
        assert!(feed(&mut clean, &ordinary)?.is_empty());
    }
    assert!(
        matches!(warnings[..], [Warning::Outliers { count: 4, rows: 256, .. }]),
        "{warnings:?}"
    );
    assert_eq!(careful.dropped(), 40);
    let fvu = |stream: &Stream| stream.trainer().metrics().wait().unwrap().fvu.unwrap();
    assert!((fvu(&careful) / fvu(&clean) - 1.0).abs() < 0.3);
    assert_fails!(clean.drop_outliers(0.5), Setting, "at least 1");
    Ok(())
}

fn divergence_is_an_error_and_a_bad_patch_is_not(rig: &Rig) -> Result<()> {
    let builder = sized(16, 4, 2).optimizer(Optimizer::builder(Adam::new(0.01)));
    let (mut stream, mut random) = (stream(rig, builder)?, Random::new(0));
    for index in 0..300 {
        // These batches lie far from the rest, beside their own spread.
        let factor = if (100..105).contains(&index) { 0.05 } else { 1.0 };
        let batch = Vec::from_iter(random.normal(64 * 4).iter().map(|x| factor * (x - 1.0) + 1.0));
        feed(&mut stream, &batch)?;
    }
    stream.trainer_mut().optimizer_mut().set_lr_factor(1e4)?;
    let ended = (0..20).try_for_each(|_| feed(&mut stream, &random.normal(64 * 4)).map(drop));
    assert!(matches!(ended, Err(Error::Diverged(_))), "{ended:?}");

    // Neither starting again nor resuming makes it forget how well it once did.
    let folder = tempfile::tempdir().unwrap();
    let builder = sized(16, 4, 2).optimizer(Optimizer::builder(Adam::new(30.0)));
    let mut rash = self::stream(rig, builder)?;
    (0..3).try_for_each(|_| feed(&mut rash, &random.normal(1024 * 4)).map(drop))?;
    rash.save(folder.path().join("run"))?;
    let mut rash =
        Stream::from_file(rig.engine(), &CheckpointFile::open(folder.path().join("run"))?)?;
    let ended = (0..100).try_for_each(|_| feed(&mut rash, &random.normal(64 * 4)).map(drop));
    assert!(matches!(ended, Err(Error::Diverged(_))), "{ended:?}");

    let mut guard = wgfuse::Guard::new(10);
    let verdicts = [3.0, 5.0, 0.5, 0.7].map(|fvu| guard.judge(100, fvu));
    assert_eq!(verdicts, [Verdict::Good, Verdict::Worse, Verdict::Good, Verdict::Worse]);
    guard.forget_best();
    assert_eq!([0.7, f64::NAN].map(|fvu| guard.judge(1, fvu)), [Verdict::Good, Verdict::Diverged]);
    Ok(())
}

fn a_stream_resumes_at_any_step(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let mut ends = Vec::new();
    for saved_at in [0, 3, 20] {
        let builder = sized(16, 4, 2).schedule(Schedule::linear(25));
        let mut first = stream(rig, builder)?.drop_outliers(4.0)?;
        (0..saved_at).try_for_each(|seed| feed(&mut first, &with_outliers(seed)).map(drop))?;
        first.save(&path)?;
        let mut second = Stream::from_file(rig.engine(), &CheckpointFile::open(&path)?)?;
        for stream in [&mut first, &mut second] {
            (saved_at..25).try_for_each(|seed| feed(stream, &with_outliers(seed)).map(drop))?;
            assert_fails!(feed(stream, &with_outliers(0)), Setting, "schedule");
        }
        assert_eq!(weights(first.trainer())?, weights(second.trainer())?);
        assert_eq!([first.dropped(), second.dropped()], [50; 2]);
        ends.push(weights(first.trainer())?);
    }
    assert!(ends.iter().all(|end| *end == ends[0]), "saving changed the run");
    Ok(())
}
