//! Muon, beside its iteration in f64.

use wgfuse::{
    ActiveRows, AdamW, Checkpoint, Edit, HigherRank, Muon, Optimizer, OptimizerBuilder, Params,
    Precision, Result, Sgd, Tensor, stateless::Call,
};

use super::{Run, in_precisions, random};
use crate::rig::{Rig, assert_same_bits, assert_within};

suite! {
    Kernels: [each_shape_follows_the_iteration_in_f64,],
    Any: [
        the_direction_does_not_depend_on_the_gradients_size,
        tensors_together_get_what_each_gets_alone,
        one_guard_serves_muon_and_adamw,
        it_takes_every_precision_and_an_average,
        it_resumes_and_follows_edits_and_new_settings,
        a_prepared_step_equals_an_optimizers,
        what_is_no_matrix_is_refused,
    ],
    Screens: [matrices_past_a_binding_go_in_waves,],
    Gpu: [dispatches_do_not_grow_with_the_matrices,],
}

/// With these, one step from 0 leaves the weights at `−r·X`.
fn bare() -> Muon {
    Muon::new(1.0).weight_decay(0.0).momentum(0.0)
}

fn zeros(shapes: &[Vec<usize>]) -> Vec<Vec<f32>> {
    shapes.iter().map(|shape| vec![0.0; shape.iter().product()]).collect()
}

fn lens(shapes: &[Vec<usize>]) -> Vec<usize> {
    shapes.iter().map(|shape| shape.iter().product()).collect()
}

fn stepped(
    rig: &Rig,
    rule: Muon,
    shapes: &[Vec<usize>],
    gradients: &[Vec<f32>],
) -> Result<Vec<f32>> {
    let mut run = Run::shaped(rig.engine(), shapes, &zeros(shapes), Optimizer::builder(rule))?;
    run.step(gradients).and_then(|()| run.weights())
}

/// `−r·X` for one matrix.
fn oracle(u: &[f32], rows: usize) -> Vec<f32> {
    let (columns, side) = (u.len() / rows, rows.min(u.len() / rows));
    let at = |line: usize, term: usize| {
        if rows > columns { term * columns + line } else { line * columns + term }
    };
    let norm = u.iter().map(|&u| f64::from(u).powi(2)).sum::<f64>().sqrt();
    let line =
        |line| Vec::from_iter((0..u.len() / side).map(|term| f64::from(u[at(line, term)]) / norm));
    let mut x = Vec::from_iter((0..side).map(line));
    let gram = |x: &[Vec<f64>]| {
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        Vec::from_iter(x.iter().map(|a| Vec::from_iter(x.iter().map(|b| dot(a, b)))))
    };
    for _ in 0..5 {
        let (a, old) = (gram(&x), x.clone());
        for ((line, a), squared) in x.iter_mut().zip(&a).zip(gram(&a)) {
            line.iter_mut().for_each(|x| *x *= 3.4445);
            for ((other, a), squared) in old.iter().zip(a).zip(squared) {
                line.iter_mut()
                    .zip(other)
                    .for_each(|(x, o)| *x += (2.0315 * squared - 4.775 * a) * o);
            }
        }
    }
    let (mut want, r) = (u.to_vec(), (rows as f64 / columns as f64).max(1.0).sqrt());
    for (line, values) in x.iter().enumerate() {
        values.iter().enumerate().for_each(|(term, x)| want[at(line, term)] = (-r * x) as f32);
    }
    want
}

#[track_caller]
fn assert_near(got: &[f32], want: &[f32], share: f64) {
    let norm = |values: Vec<f32>| values.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
    let gap = norm(got.iter().zip(want).map(|(got, want)| got - want).collect());
    assert!(got.len() == want.len() && gap <= share * norm(want.into()), "they are {gap} apart");
}

fn each_shape_follows_the_iteration_in_f64(rig: &Rig) -> Result<()> {
    for [rows, columns] in [[1, 1], [1, 9], [9, 1], [33, 33], [40, 50], [35, 130], [300, 17]] {
        let noise = random(0, &[rows * columns]).remove(0);
        // Real gradients are nearly of low rank, which is the hardest case for the Gram form.
        let low =
            (0..noise.len()).map(|i| noise[i / columns] * noise[i % columns] + 1e-3 * noise[i]);
        for (gradient, share) in [(low.collect(), 2e-3), (noise.clone(), 3e-5)] {
            let got =
                stepped(rig, bare(), &[vec![rows, columns]], std::slice::from_ref(&gradient))?;
            assert_near(&got, &oracle(&gradient, rows), share);
        }
    }
    Ok(())
}

fn the_direction_does_not_depend_on_the_gradients_size(rig: &Rig) -> Result<()> {
    let (shapes, gradient) = ([vec![20, 300]], random(0, &[6000]).remove(0));
    let scaled = |factor: f32| [Vec::from_iter(gradient.iter().map(|g| g * factor))];
    let want = oracle(&gradient, 20);
    for (factor, eps) in [(5e37, 1e-7), (1e20, 1e-7), (1e12, 1e-7), (1e-8, 1e-7), (1e-28, 1e-30)] {
        assert_near(&stepped(rig, bare().eps(eps), &shapes, &scaled(factor))?, &want, 3e-5);
    }
    let faint = stepped(rig, bare(), &shapes, &scaled(1e-20))?;
    assert!(faint.iter().all(|weight| weight.abs() < 1e-9) && faint[0] != 0.0);

    let rule = Optimizer::builder(Muon::new(0.5).weight_decay(0.5));
    let mut run = Run::shaped(rig.engine(), &shapes, &[vec![4.0; 6000]], rule)?;
    run.step(&scaled(0.0))?;
    assert_same_bits(&run.weights()?, &[3.0; 6000]);
    let mut poisoned = scaled(1.0);
    poisoned[0][5999] = f32::NAN;
    assert!(stepped(rig, bare(), &shapes, &poisoned)?.iter().all(|weight| weight.is_nan()));
    Ok(())
}

fn tensors_together_get_what_each_gets_alone(rig: &Rig) -> Result<()> {
    let shapes = [vec![7, 3, 3, 3], vec![5, 2], vec![7, 3, 3, 3], vec![0, 4], vec![7, 3, 3, 3]];
    let gradients = random(1, &lens(&shapes));
    for (rank, rows) in [(HigherRank::Flatten, 7), (HigherRank::Batch, 3)] {
        let got = stepped(rig, bare().higher_rank(Some(rank)), &shapes, &gradients)?;
        let want = gradients.iter().flat_map(|gradient| match gradient.len() {
            10 => oracle(gradient, 5),
            _ => gradient
                .chunks(if rows == 7 { 189 } else { 9 })
                .flat_map(|it| oracle(it, rows))
                .collect(),
        });
        assert_within(&got, &Vec::from_iter(want), 1e-4);
    }
    Ok(())
}

/// On the tight rigs, the squares of the first are cut too, and so is a matrix of the batch.
fn matrices_past_a_binding_go_in_waves(rig: &Rig) -> Result<()> {
    let shapes = [vec![260, 264], vec![3, 8, 3001], vec![9, 4000], vec![9, 4000], vec![4, 4]];
    let gradients = random(2, &lens(&shapes));
    let rule = bare().higher_rank(Some(HigherRank::Batch));
    let mut got = &stepped(rig, rule, &shapes, &gradients)?[..];
    for (shape, gradient) in shapes.iter().zip(&gradients) {
        let &[.., rows, columns] = &shape[..] else { unreachable!() };
        for matrix in gradient.chunks(rows * columns) {
            assert_near(got.split_off(..matrix.len()).unwrap(), &oracle(matrix, rows), 1e-4);
        }
    }
    Ok(())
}

fn both() -> OptimizerBuilder {
    Optimizer::builder(Muon::new(0.02)).group("rest", ["2"], AdamW::new(0.01))
}

fn model() -> Vec<Vec<usize>> {
    vec![vec![32, 130], vec![6, 6], vec![5]]
}

fn started(rig: &Rig, optimizer: OptimizerBuilder) -> Result<Run> {
    Run::shaped(rig.engine(), &model(), &random(9, &lens(&model())), optimizer)
}

fn one_guard_serves_muon_and_adamw(rig: &Rig) -> Result<()> {
    let mut run = started(rig, both().clip_norm(1.0).skip_non_finite(true).zero_gradients(true))?;
    let mut gradients = zeros(&model());
    (gradients[0][0], gradients[2][0]) = (3.0, 4.0);
    run.step(&gradients)?;
    assert_within(&run.optimizer.read_moment("0", "momentum_buffer").wait()?[..1], &[0.03], 1e-6);
    assert_within(&run.optimizer.read_moment("2", "exp_avg").wait()?[..1], &[0.08], 1e-6);
    assert!(run.gradients()?.iter().all(|&g| g == 0.0));

    let before = run.weights()?;
    gradients[2][4] = f32::INFINITY;
    run.step(&gradients)?;
    assert_same_bits(&run.weights()?, &before);
    run.set_gradients(&random(0, &lens(&model())))?;
    run.optimizer.step_except(&mut run.params, ["0"])?;
    assert_same_bits(&run.weights()?[..4160], &before[..4160]);
    assert_eq!(run.counts()?, [1, 2, 2]);
    Ok(())
}

fn it_takes_every_precision_and_an_average(rig: &Rig) -> Result<()> {
    use Precision::{Bf16, F16, F32, Int8};
    let moved = |(weights, gradient, state)| {
        let (optimizer, shapes) = (both().state("default", state).average(0.5), model());
        let declared = (in_precisions(weights, gradient), &shapes[..]);
        let mut run = Run::declared(rig.engine(), declared, &zeros(&shapes), optimizer)?;
        run.train(0..3)?;
        Result::<_>::Ok([run.weights()?, run.averages()?])
    };
    let want = moved((F32, F32, F32))?;
    assert!(want[0] != want[1] && want[1].iter().any(|&average| average != 0.0));
    for (mix, share) in
        [((Bf16, Bf16, Bf16), 0.02), ((F32, F16, Bf16), 0.01), ((F32, F32, Int8), 0.05)]
    {
        moved(mix)?.iter().zip(&want).for_each(|(got, want)| assert_near(got, want, share));
    }
    Ok(())
}

fn it_resumes_and_follows_edits_and_new_settings(rig: &Rig) -> Result<()> {
    let listed = bare().ns_steps(2).ns_coefficients([(1.5, -0.5, 0.0); 2][..].try_into()?);
    let mut run = started(rig, both().group("listed", ["1"], listed))?;
    let saved = Checkpoint::from_bytes(run.train(0..2)?.snapshot()?.0)?;
    let mut params = saved.params().build(rig.engine())?;
    let mut resumed = Run { optimizer: Optimizer::from_checkpoint(&mut params, &saved)?, params };
    assert_eq!(resumed.train(2..4)?.snapshot()?, run.train(2..4)?.snapshot()?);

    run.optimizer.edit(&mut run.params, Edit::new().rebuild("1", (0..6).chain(0..3)))?;
    run.optimizer.set_rule("listed", bare())?;
    run.params.weights("1")?.write(&[0.0; 54])?;
    let gradients = random(5, &[4160, 54, 5]);
    run.step(&gradients)?;
    assert_near(&run.params.weights("1")?.read().wait()?, &oracle(&gradients[1], 9), 3e-5);

    run.optimizer.set_rule("listed", Sgd::new(0.1).momentum(0.9))?;
    assert_eq!(run.counts()?, [5, 0, 5]);
    Ok(())
}

fn a_prepared_step_equals_an_optimizers(rig: &Rig) -> Result<()> {
    let (shape, optimizer) = ([9, 20], Optimizer::builder(Muon::new(0.1)).average(0.5));
    let mut run = Run::shaped(rig.engine(), &[shape.into()], &[[0.0; 180]], optimizer.clone())?;
    let mut prepared = optimizer.prepare(rig.engine(), Params::builder().add("w", shape))?;
    let tensor = || Tensor::zeros(rig.engine(), "given", shape);
    let (weights, moment, average) = (tensor()?, tensor()?, tensor()?);
    for step in 0..4 {
        let rule = Muon::new(0.1).ns_steps(5 - step as u32 / 2);
        run.optimizer
            .set_rule("default", rule)
            .and_then(|()| prepared.set_rule("default", rule))?;
        let (gradient, counts) = (tensor()?, [step]);
        gradient.write(&random(step, &[180])[0])?;
        let call = || {
            let mut call = Call::new(&counts);
            call.tensor(&weights, &gradient, [&moment]);
            call
        };
        assert_fails!(prepared.step(call()), Tensor, "an average");
        let mut call = call();
        call.average(&average);
        prepared.step(call)?;
    }
    run.optimizer.set_rule("default", Muon::new(0.1))?;
    run.train(0..2)?.optimizer.set_rule("default", Muon::new(0.1).ns_steps(4))?;
    assert_same_bits(&weights.read().wait()?, &run.train(2..4)?.weights()?);
    assert_same_bits(&average.read().wait()?, &run.averages()?);
    Ok(())
}

fn what_is_no_matrix_is_refused(rig: &Rig) -> Result<()> {
    let build = |rule: Muon, shape: &[usize]| {
        Optimizer::builder(rule).build(&Params::builder().add("w", shape).build(rig.engine())?)
    };
    assert_fails!(build(bare().higher_rank(Some(HigherRank::Batch)), &[5]), Tensor, "AdamW");
    assert_fails!(build(bare(), &[2, 2, 2]), Tensor, "higher_rank");
    let listed = bare().ns_coefficients([(1.0, 0.0, 0.0)][..].try_into()?);
    for (rule, setting) in [
        (bare().ns_steps(0), "ns_steps"),
        (bare().eps(0.0), "eps"),
        (bare().momentum(1.0), "momentum"),
        (bare().ns_coefficients((1.0, f64::NAN, 0.0).into()), "ns_coefficients"),
        (listed, "ns_steps is 5"),
    ] {
        assert_fails!(build(rule, &[2, 2]), Setting, setting);
    }
    let mut run = started(rig, both())?;
    let (before, rows) = (run.snapshot()?, ActiveRows::new().with_gradient(["0"]));
    assert_fails!(run.optimizer.step_rows(&mut run.params, &rows), Tensor, "under Muon");
    assert_fails!(run.optimizer.set_rule("rest", bare()), Tensor, "no matrix");
    assert_eq!(run.snapshot()?, before);
    Ok(())
}

fn dispatches_do_not_grow_with_the_matrices(rig: &Rig) -> Result<()> {
    let dispatches = |count| {
        let (engine, shapes) = (rig.fresh(), vec![vec![8, 12]; count]);
        let mut run = Run::shaped(&engine, &shapes, &zeros(&shapes), Optimizer::builder(bare()))?;
        let before = engine.counters().dispatches;
        run.optimizer.step(&mut run.params)?;
        Result::<_>::Ok(engine.counters().dispatches - before)
    };
    assert_eq!(dispatches(2)?, dispatches(60)?);
    Ok(())
}
