use std::mem::offset_of;

use super::memory::{Checked, Kind, Memory, Wanted};
use crate::{
    Engine, Error, Result,
    backend::{Convert, Op, View},
    numbers::Packing,
    plan::step::{Guard, GuardState},
    shader::Shared,
    validate::positive,
};

/// What a prepared step's caller may tell its guard. Each is one f32.
#[derive(Debug, Default)]
pub(super) struct Outside<'a> {
    pub scale: Option<Memory<'a>>,
    pub norm: Option<Memory<'a>>,
    pub skip: Option<Memory<'a>>,
}

impl Outside<'_> {
    /// What puts them in the guard's `state`.
    pub fn into_ops(self, engine: &Engine, guard: &Guard, state: &View) -> Result<Vec<Op>> {
        if self.norm.is_some() && !guard.measures() {
            return Err(Error::setting("norm", "needs clip_norm or skip_non_finite"));
        }
        if self.norm.is_some() && guard.has_fixed_point {
            let problem = "cannot be given for i32 gradients, whose overflow must be looked for";
            return Err(Error::setting("norm", problem));
        }
        if self.scale.is_none() {
            guard.require_unit()?;
        }
        // The host's numbers go in one write, which those in the engine's memory then replace.
        let mut ops = Vec::new();
        let mut number = |tensor, memory: Option<Memory<'_>>, byte: usize| {
            let wanted =
                Wanted { tensor, role: "value", len: 1, packing: Packing::F32, is_written: false };
            Result::<_>::Ok(match memory {
                None => None,
                Some(Memory(Kind::Number(number))) => Some(number),
                Some(memory) => match memory.check(engine, wanted)? {
                    Checked::Slice(bytes) => Some(bytemuck::pod_read_unaligned(bytes.as_slice())),
                    Checked::Array(from) => {
                        let to = state.slice(byte / 4..byte / 4 + 1).into();
                        ops.push(Op::Convert(Convert::new(&from, &to, 1)));
                        None
                    }
                },
            })
        };
        let scale = number("scale", self.scale, offset_of!(GuardState, scale))?;
        let norm = number("norm", self.norm, offset_of!(GuardState, given_norm))?;
        let skip = number("skip", self.skip, offset_of!(GuardState, given_skip))?;
        let given = GuardState {
            scale: scale.unwrap_or(guard.loss_scale.initial as f32),
            given_norm: norm.unwrap_or(0.0),
            given_skip: skip.unwrap_or(0.0),
            ..GuardState::default()
        };
        positive("scale", given.scale.into())?;
        if given.given_norm < 0.0 {
            return Err(Error::setting(
                "norm",
                format!("must be at least 0, not {}", given.given_norm),
            ));
        }
        let head = 0..offset_of!(GuardState, applied) / 4;
        ops.insert(
            0,
            Op::Write { to: state.slice(head.clone()), words: given.words()[head].to_vec() },
        );
        Ok(ops)
    }
}
