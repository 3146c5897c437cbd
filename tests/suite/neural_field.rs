//! The example of that name, with no display.

#[path = "../../examples/neural_field/field.rs"]
mod field;
#[path = "../../examples/neural_field/kernel.rs"]
mod kernel;
#[path = "../../examples/neural_field/picture.rs"]
mod picture;

use std::ops::Range;

use field::{Field, mean_squared_error};
use picture::Picture;
use wgfuse::{Muon, Optimizer, Result, check::Gradients};

use crate::rig::Rig;

suite! {
    RoomyWgpu: [
        its_gradients_are_those_of_its_loss,
        it_learns_and_resumes_exactly,
    ],
}

const BATCH: usize = 256;

fn train(field: &mut Field, steps: Range<usize>) -> Result<()> {
    let picture = Picture::drawn(32);
    steps.map(|step| picture.batch(step, BATCH)).try_for_each(|(x, y)| field.train(&x, &y))
}

fn its_gradients_are_those_of_its_loss(rig: &Rig) -> Result<()> {
    let mut field = Field::new(rig.engine(), BATCH, None)?;
    train(&mut field, 0..10)?;
    let (points, wanted) = Picture::drawn(32).batch(0, BATCH);
    let scale = field.adam.report().wait()?.loss_scale.into();
    let check = Gradients::of(&field.params).loss_scale(scale);
    let mut pass =
        || field.colours(&points, Some(&wanted)).map(|got| mean_squared_error(&got, &wanted));
    let outcome = check.run(&mut pass)?;
    assert!(outcome.passed(), "{outcome}");
    assert!(!check.loss_scale(1.05 * scale).run(pass)?.passed());
    Ok(())
}

fn it_learns_and_resumes_exactly(rig: &Rig) -> Result<()> {
    [None, Some(Muon::new(0.02))].into_iter().try_for_each(|muon| learn_and_resume(rig, muon))
}

fn learn_and_resume(rig: &Rig, muon: Option<Muon>) -> Result<()> {
    let mut field = Field::new(rig.engine(), BATCH, muon)?;
    train(&mut field, 0..30)?;
    let saved = field.adam.checkpoint(&field.params).wait()?;
    let mut params = saved.params().build(rig.engine())?;
    let adam = Optimizer::from_checkpoint(&mut params, &saved)?;

    let [unbroken, resumed] = [field, Field::around(params, adam, BATCH)?].map(|mut field| {
        train(&mut field, 30..60)?;
        let (points, wanted) = Picture::drawn(32).at(384..384 + BATCH);
        let error = mean_squared_error(&field.colours(&points, None)?, &wanted);
        assert!(error < 0.005, "{error}");
        field.adam.checkpoint(&field.params).wait()
    });
    assert!(unbroken?.as_bytes() == resumed?.as_bytes());
    Ok(())
}
