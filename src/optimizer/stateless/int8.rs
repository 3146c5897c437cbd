//! Moments to and from their 8-bit form, for a framework that saves and loads them.

use crate::{Error, Result, Rule, numbers::Packing};

/// One of a rule's [`moments`](Rule::moments) as int8 state, rounded to the nearest.
///
/// ```
/// use wgfuse::{Adam, stateless::{from_int8, to_int8}};
///
/// let blocks = to_int8(Adam::new(0.1), "exp_avg", &[1.0, -0.51, 0.0])?;
/// assert_eq!(from_int8(Adam::new(0.1), "exp_avg", &blocks, 3)?, [1.0, -0.5, 0.0]);
/// # Ok::<(), wgfuse::Error>(())
/// ```
///
/// # Errors
/// [`Error::Setting`] if the rule keeps no such moment.
pub fn to_int8(rule: impl Into<Rule>, moment: &str, values: &[f32]) -> Result<Vec<u8>> {
    Ok(bytemuck::cast_slice(&packing(rule.into(), moment)?.pack(values, None)).to_vec())
}

/// The `len` numbers that such blocks hold. Each is exact in bf16.
///
/// # Errors
/// As [`to_int8`], and [`Error::Shape`] if the blocks are not those of `len` numbers.
pub fn from_int8(
    rule: impl Into<Rule>,
    moment: &str,
    blocks: &[u8],
    len: usize,
) -> Result<Vec<f32>> {
    let packing = packing(rule.into(), moment)?;
    if len > blocks.len() || blocks.len() != 4 * packing.words(len) {
        return Err(Error::Shape(format!(
            "{} bytes are not {len} numbers of int8 state",
            blocks.len()
        )));
    }
    Ok(packing.unpack(&bytemuck::pod_collect_to_vec(blocks), len))
}

fn packing(rule: Rule, moment: &str) -> Result<Packing> {
    let index = rule.moments().iter().position(|&name| name == moment);
    let refuse =
        || Error::setting("moment", format!("must be one of {:?}, not {moment:?}", rule.moments()));
    index.map(|index| rule.family().bytes(index)).ok_or_else(refuse)
}
