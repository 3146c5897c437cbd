//! Random active rows for `wgfuse bench step`.

use clap::Args;
use wgfuse::{ActiveRows, Params, Tensor, check::Random};

use super::{random_share, random_values, share};
use crate::{
    options::up_to,
    output::{Failure, Outcome},
};

#[derive(Args, Clone, Copy, Default)]
pub struct Rows {
    /// Step only this share of the rows, from 0 to 1, chosen at random and given by a mask
    #[arg(long, value_name = "SHARE", value_parser = share, requires = "width", conflicts_with = "gpt2")]
    pub active: Option<f64>,
    /// The elements in a row
    #[arg(long, value_name = "P", value_parser = up_to(1 << 30), requires = "active")]
    width: Option<usize>,
    /// Give those rows as indices in random order, with a gradient for just them
    #[arg(long, requires = "active")]
    indices: bool,
}

/// One step's rows.
pub enum Draw {
    Mask(Tensor),
    Indices(Vec<u32>, Vec<f32>),
}

impl Rows {
    pub fn shape(&self, len: usize) -> Outcome<Vec<usize>> {
        match self.width {
            None => Ok(vec![len]),
            Some(width) if len.is_multiple_of(width) => Ok(vec![len / width, width]),
            Some(width) => {
                Err(Failure::Message(format!("--len {len} is not whole rows of {width}")))
            }
        }
    }

    /// Several, for steps to take in turn, so that no step finds the last one's rows in a cache.
    pub fn draw(&self, params: &Params, random: &mut Random) -> Outcome<Vec<Draw>> {
        let (Some(share), Some((_, &[count, width]))) = (self.active, params.tensors().next())
        else {
            return Ok(Vec::new());
        };
        let mut draw = || {
            let rows = random_share(random, count, share)?;
            if self.indices {
                let gradient = random_values(random, rows.len(), width)?;
                return Ok(Draw::Indices(rows, gradient));
            }
            let (mask, mut marks) =
                (Tensor::zeros(params.engine(), "mask", [count])?, vec![0.0; count]);
            rows.into_iter().for_each(|row| marks[row as usize] = 1.0);
            mask.write(&marks)?;
            Ok(Draw::Mask(mask))
        };
        (0..4).map(|_| draw()).collect()
    }
}

impl Draw {
    pub fn of_all(&self, params: &Params) -> ActiveRows<'_> {
        params.tensors().fold(ActiveRows::new(), |all, (name, _)| match self {
            Self::Mask(mask) => all.mask([name], mask),
            Self::Indices(rows, gradient) => all.indices(name, rows, gradient),
        })
    }
}
