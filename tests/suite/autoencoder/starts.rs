//! Where a run starts, and what it must not depend on.

use wgfuse::{
    Adam, Autoencoder, Engine, Matrix, Optimizer, Result, Sgd, Trainer, TrainerBuilder,
    check::Random,
};

use super::{gradients, length, planted_rows, rebuilt, sized, step, weights};
use crate::rig::{Rig, assert_close, assert_close_at_scale, assert_same_bits, assert_sums_close};

suite! {
    Any: [
        starting_from_a_model_changes_nothing,
        the_result_does_not_depend_on_the_datas_unit,
        biases_are_seen_in_the_datas_own_unit,
        a_sample_starts_every_back_end_alike,
        a_sample_may_be_small_or_repeat_but_not_be_bad,
    ],
    Host: [a_sample_gives_a_better_model,],
}

const WIDTH: usize = 12;

fn data(rows: usize, factor: f32) -> Vec<f32> {
    let mut random = Random::new(5);
    let planted = random.normal(20 * WIDTH);
    planted_rows(&mut random, &planted, WIDTH, rows).iter().map(|x| x * factor).collect()
}

/// The FVU of the first 256 rows, from the model that the others train.
fn held_out_fvu(engine: &Engine, builder: TrainerBuilder<'_>, rows: &[f32]) -> Result<f32> {
    let (mut trainer, (held_out, rest)) = (builder.build(engine)?, rows.split_at(256 * WIDTH));
    rest.chunks(64 * WIDTH).try_for_each(|batch| step(&mut trainer, batch))?;
    let fit = rebuilt(engine, &trainer.autoencoder().wait()?, held_out)?;
    let mean = |at: usize| held_out[at % WIDTH..].iter().step_by(WIDTH).sum::<f32>() / 256.0;
    let squares = |of: &dyn Fn(usize) -> f32| {
        held_out.iter().enumerate().map(|(at, x)| (x - of(at)).powi(2)).sum::<f32>()
    };
    Ok(squares(&|at| fit[at]) / squares(&mean))
}

fn starting_from_a_model_changes_nothing(rig: &Rig) -> Result<()> {
    let (engine, mut random) = (rig.engine(), Random::new(1));
    let (encoder, mut decoder) = (random.normal(11 * 6), random.normal(11 * 6));
    for (index, atom) in decoder.chunks_mut(6).enumerate() {
        let factor = (0.5 + index as f32 / 4.0) / length(atom);
        atom.iter_mut().for_each(|x| *x *= factor);
    }
    let (encoder, decoder) = (Matrix::new(&encoder, 6)?, Matrix::new(&decoder, 6)?);
    let model = Autoencoder::new(3, encoder, &random.normal(11), decoder, &random.normal(6))?;
    let from =
        |lr| Trainer::builder().start_from(&model).optimizer(Optimizer::builder(Adam::new(lr)));

    let (mut still, rows) = (from(0.0).build(engine)?, random.normal(40 * 6));
    step(&mut still, &rows)?;
    let after = rebuilt(engine, &still.autoencoder().wait()?, &rows)?;
    assert_close_at_scale(&after, &rebuilt(engine, &model, &rows)?, 1e-6, 10.0);

    // The lengths outlast training, and a checkpoint.
    let mut moving =
        Trainer::from_checkpoint(engine, &from(0.1).build(engine)?.checkpoint().wait()?)?;
    (0..3).try_for_each(|_| step(&mut moving, &rows))?;
    let lengths = |atoms: &[f32]| Vec::from_iter(atoms.chunks(6).map(length));
    assert_close(&lengths(&weights(&moving)?[2]), &lengths(model.decoder_weights()), 1e-6);
    assert!((weights(&moving)?[2][0] - model.decoder_weights()[0]).abs() > 0.01);
    Ok(())
}

fn the_result_does_not_depend_on_the_datas_unit(rig: &Rig) -> Result<()> {
    for has_sample in [false, true] {
        let fvu = |factor| {
            let rows = data(256 + 64 * 40, factor);
            let sample =
                has_sample.then(|| Matrix::new(&rows[256 * WIDTH..], WIDTH)).transpose()?;
            let builder = sample.into_iter().fold(sized(32, WIDTH, 2), TrainerBuilder::sample);
            held_out_fvu(rig.engine(), builder, &rows)
        };
        let plain = fvu(1.0)?;
        assert!(plain < 0.6, "{plain}");
        assert_close(&[fvu(1e-3)?, fvu(1e3)?], &[plain; 2], 0.1);
    }
    Ok(())
}

fn biases_are_seen_in_the_datas_own_unit(rig: &Rig) -> Result<()> {
    // With one bias frozen, only the other has an average.
    for frozen in [&[][..], &["encoder.bias"]] {
        let [plain, scaled] = [1.0, 1024.0].map(|factor| {
            let sgd = Optimizer::builder(Sgd::new(0.1)).average(0.5).clip_norm(0.5).freeze(frozen);
            let mut trainer = sized(9, WIDTH, 2).optimizer(sgd).build(rig.engine())?;
            // A batch that is skipped says nothing of the data's size.
            step(&mut trainer, &[7.0; 2 * WIDTH])?;
            data(60, factor).chunks(20 * WIDTH).try_for_each(|batch| step(&mut trainer, batch))?;
            let (mut weights, mut gradients) = (weights(&trainer)?, gradients(&trainer)?);
            weights.push(trainer.optimizer().read_average("b_dec").wait()?);
            assert_close(&weights[4], &weights[3], 0.1);
            [1, 3, 4].iter().for_each(|&at| weights[at].iter_mut().for_each(|x| *x /= factor));
            [1, 3].iter().for_each(|&at| gradients[at].iter_mut().for_each(|x| *x *= factor));
            Result::<_>::Ok([weights, gradients].concat().concat())
        });
        assert_sums_close(&scaled?, &plain?, 1e-6);
    }
    Ok(())
}

fn a_sample_starts_every_back_end_alike(rig: &Rig) -> Result<()> {
    let mut rows = data(300, 1.0);
    rows[..3 * WIDTH].fill(3000.0);
    let start = |engine: &Engine, seed| {
        let builder = Trainer::builder().atoms(40).top(2).seed(seed);
        weights(&builder.sample(Matrix::new(&rows, WIDTH)?).build(engine)?)
    };
    let ours = start(rig.engine(), 1)?;
    assert_same_bits(&ours.concat(), &start(&Engine::reference(), 1)?.concat());
    assert_ne!(ours[2], start(rig.engine(), 2)?[2]);
    // The huge rows would put the mean at 33.
    assert!(ours[3].iter().all(|x| (x - 3.0).abs() < 2.0), "{:?}", ours[3]);
    Ok(())
}

fn a_sample_may_be_small_or_repeat_but_not_be_bad(rig: &Rig) -> Result<()> {
    let build = |rows: &[f32], width| {
        sized(30, WIDTH, 2).sample(Matrix::new(rows, width)?).build(rig.engine())
    };
    for rows in [data(1, 1.0), data(5, 1.0), data(3, 1.0).repeat(20), data(40, 1e-30)] {
        let decoder = &weights(&build(&rows, WIDTH)?)?[2];
        let atoms = Vec::from_iter(decoder.chunks(WIDTH));
        assert_close(&Vec::from_iter(atoms.iter().copied().map(length)), &[1.0; 30], 1e-6);
        assert!((1..30).all(|atom| !atoms[..atom].contains(&atoms[atom])));
    }
    assert_fails!(build(&[], WIDTH), Shape, "0×12");
    assert_fails!(build(&[1.0; 6], 3), Shape, "width 12");
    assert_fails!(build(&[&[0.0; 23][..], &[f32::NAN]].concat(), WIDTH), Tensor, "row 1");
    Ok(())
}

fn a_sample_gives_a_better_model(rig: &Rig) -> Result<()> {
    let (rows, builder) = (data(256 + 64 * 40, 1.0), sized(64, WIDTH, 2));
    let sampled = builder.clone().sample(Matrix::new(&rows[256 * WIDTH..], WIDTH)?);
    let [random, sampled] =
        [builder, sampled].map(|start| held_out_fvu(rig.engine(), start, &rows));
    let (random, sampled) = (random?, sampled?);
    assert!(sampled < 0.9 * random, "{sampled} from a sample, and {random} without");
    Ok(())
}
