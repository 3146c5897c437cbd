//! Making a tensor's state fresh where it lies.

use std::ops::{Range, RangeFull};

use super::{
    Optimizer,
    active_rows::{mask_of, require_row, rows_of},
    model::Model,
    state::{holding, kept_in},
};
use crate::{
    Error, Result, Tensor,
    backend::{Array, Convert, Fill, Op, Placement, View},
    memory::Shape,
    numbers::{BLOCK, Packing},
    plan::step::{row_bits, slot},
};

/// Rows to reset. It converts from `..` for all, from a range or a list of them, and from a
/// `&Tensor` that is a [mask](crate::ActiveRows::mask).
#[derive(Clone, Debug)]
pub struct RowSet(Which);

#[derive(Clone, Debug)]
enum Which {
    All,
    Range(Range<usize>),
    Listed(Vec<usize>),
    Mask(Tensor),
}

impl From<RangeFull> for RowSet {
    fn from(_: RangeFull) -> Self {
        Self(Which::All)
    }
}

impl From<Range<usize>> for RowSet {
    fn from(rows: Range<usize>) -> Self {
        Self(Which::Range(rows))
    }
}

impl From<Vec<usize>> for RowSet {
    fn from(rows: Vec<usize>) -> Self {
        Self(Which::Listed(rows))
    }
}

impl<const N: usize> From<[usize; N]> for RowSet {
    fn from(rows: [usize; N]) -> Self {
        Vec::from(rows).into()
    }
}

impl From<&Tensor> for RowSet {
    fn from(mask: &Tensor) -> Self {
        Self(Which::Mask(mask.clone()))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Reset {
    pub rows: RowSet,
    pub forget: Forget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Forget {
    Moments,
    MomentsAndAverage,
    /// The step count too.
    All,
}

/// A tensor's elements among which the chosen rows lie, with their width and a bit for each row.
type Marked = (Range<usize>, (usize, View));

impl Reset {
    /// Adds to `ops` what resets an optimizer's tensor `index`.
    pub fn plan(&self, optimizer: &Optimizer, index: usize, ops: &mut Vec<Op>) -> Result<()> {
        let Optimizer { model, settings, states, counts, .. } = optimizer;
        let (state, marked) = (&states[index], self.rows.mark(model, index, ops)?);
        let flags = (self.forget >= Forget::MomentsAndAverage).then_some(slot::BEGUN);
        for slot in slot::MOMENTS.chain(flags) {
            let Some((to, (_, word))) =
                state.arrays[slot].as_ref().zip(kept_in(settings, state.group, slot))
            else {
                continue;
            };
            ops.push(Op::Fill(match marked.clone() {
                None => Fill::words(to, word),
                Some((numbers, rows)) => {
                    // The last code is the nearest to 0 that a block can say.
                    let codes = u32::from(to.packing.code_range().1) * 0x0101_0101;
                    let word = if to.packing.is_bytes() { codes } else { word };
                    Fill { to: to.clone(), word, numbers, rows: Some(rows) }
                }
            }));
        }
        ops.extend(flags.and_then(|_| optimizer.showing_weights(index)));
        if self.forget == Forget::All {
            ops.push(Op::Fill(Fill::words(&counts.slice(2 * index..2 * index + 2).into(), 0)));
        }
        Ok(())
    }
}

impl RowSet {
    /// `None` for all rows. A mask adds to `ops` what packs it.
    fn mark(&self, model: &Model, index: usize, ops: &mut Vec<Op>) -> Result<Option<Marked>> {
        let (entry, engine) = (&model.entries[index], &model.engine);
        let (name, backend) = (&*entry.name, engine.as_backend());
        let listed = |span: Range<usize>, rows: &mut dyn Iterator<Item = usize>| {
            let shape = rows_of(name, &entry.shape)?;
            require_row(name, shape, span.clone().next_back())?;
            let bits = row_bits(shape.rows, rows.map(|row| row as u32));
            Result::<_>::Ok((span, holding(backend, "rows to reset", &bits)?))
        };
        let (span, bits) = match &self.0 {
            Which::All => return Ok(None),
            Which::Range(rows) if rows.start > rows.end => {
                return Err(Error::tensor(name, format!("has no rows {rows:?}")));
            }
            Which::Range(rows) => listed(rows.clone(), &mut rows.clone())?,
            Which::Listed(rows) => {
                let ends = rows.iter().min().zip(rows.iter().max());
                require_row(name, Shape::of(&entry.shape), ends.map(|(_, &last)| last))?;
                listed(
                    ends.map_or(0..0, |(&first, &last)| first..last + 1),
                    &mut rows.iter().copied(),
                )?
            }
            Which::Mask(mask) => {
                let mask = mask_of(engine, name, rows_of(name, &entry.shape)?, mask)?;
                let words = Packing::Bits.words(mask.len());
                let bits = backend.allocate("rows to reset", words, Placement::default())?.whole();
                let to = Array::from(bits.slice(0..words)).packed(Packing::Bits);
                ops.push(Op::Convert(Convert::new(&mask, &to, mask.len())));
                (0..mask.len(), bits)
            }
        };
        let (span, width) = (if span.is_empty() { 0..0 } else { span }, entry.size().width);
        let end = (span.end * width).next_multiple_of(BLOCK).min(entry.len());
        Ok(Some((span.start * width..end, (width, bits))))
    }
}
