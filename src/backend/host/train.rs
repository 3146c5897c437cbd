//! The trainer's bookkeeping, which rounds nothing and so serves both back ends on the host.

use std::slice::from_ref;

use super::{guard_state, read, read_floats, write};
use crate::{
    Result,
    backend::{Pass, Picks, Tally, Unit, View},
    shader::Shared,
};

/// Where each row's slots start, and then where the last one's end.
pub(in crate::backend) fn row_starts(picks: &Picks) -> Result<Vec<usize>> {
    Ok(match &picks.starts {
        Some(starts) => read(from_ref(starts))?.into_iter().map(|at| at as usize).collect(),
        None => (0..=picks.scores.len).step_by(picks.stride).collect(),
    })
}

pub(super) fn remember(guard: &View, from: &View, to: &View) -> Result<()> {
    if guard_state(guard)?.skip == 0 { write(to, &read(from_ref(from))?) } else { Ok(()) }
}

pub(super) fn count_dead(patience: &View, tally: &View) -> Result<()> {
    let dead = read(from_ref(patience))?.into_iter().filter(|&left| left == 0).count();
    let at = std::mem::offset_of!(Tally, dead) / 4;
    write(&tally.slice(at..at + 1), &[dead as u32])
}

/// Takes a step with the biases in the pass's unit, and brings them back even if it fails.
pub(super) fn in_unit(pass: &Pass, step: &dyn Fn() -> Result<()>) -> Result<()> {
    let Some(unit) = &pass.unit else { return step() };
    let Tally { variance, .. } = Tally::from_words(&read(from_ref(&pass.tally))?);
    if unit.is_measured && variance.is_normal() && guard_state(&pass.guard)?.applied == 0 {
        write(&unit.size, &[Unit::near(variance / pass.rows as f32).to_bits()])?;
    }
    let size = f32::from_bits(read(from_ref(&unit.size))?[0]);
    let Pass { weights, gradients, .. } = pass;
    let convert = |factor: f32| {
        let mut values =
            [&weights.encoder_bias, &weights.decoder_bias].into_iter().chain(&unit.averages);
        values.try_for_each(|view| multiply(view, factor))?;
        multiply(&gradients.encoder_bias, factor.recip())?;
        multiply(&gradients.decoder_bias, factor.recip())
    };
    convert(size.recip())?;
    step().and(convert(size))
}

fn multiply(view: &View, factor: f32) -> Result<()> {
    let mut values = read_floats(&view.clone().into())?;
    values.iter_mut().for_each(|x| *x *= factor);
    write(view, bytemuck::cast_slice(&values))
}
