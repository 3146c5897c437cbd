//! The table that tells a step's kernels which rows are active.

use bytemuck::{Pod, Zeroable};
use encase::ShaderType;

use crate::{
    Error, Result,
    backend::{Array, Convert, Selection, Subset, View},
    memory::Shape,
    numbers::{BLOCK, Packing},
    plan::step::row_bits,
    shader::{Shared, layout},
};

layout! {
    /// The table starts with one of these for each tensor. Its offsets are from that start.
    #[derive(Default, Pod, Zeroable)]
    pub(crate) struct RowsRecord {
        /// 0 if all of its rows are active.
        width: u32,
        /// A bit for each row.
        bits_at: u32,
        /// For each word of those, the number of active rows before it.
        ranks_at: u32,
        /// The active rows' gradients, in f32. 0 if the tensor's own is used, and there are no ranks.
        gradient_at: u32,
    }

    #[derive(ShaderType)]
    pub(crate) struct MarkArgs {
        /// A part of a gradient, in numbers of so many bits.
        len: u32,
        bits: u32,
        /// A number is ±0 if it has none of these.
        magnitude: u32,
        width: u32,
        first_row: u32,
        first_column: u32,
        /// For wgpu, where each array starts in its binding.
        gradient_at: u32,
        marks_at: u32,
    }
}

/// The numbers for each thread of a [`Mark`].
pub(crate) const MARKED: usize = 8;

/// Sets the bit of each row that has a gradient in a part of a tensor.
pub(crate) struct Mark {
    pub args: MarkArgs,
    pub gradient: View,
    pub marks: View,
}

impl Mark {
    pub fn threads(&self) -> usize {
        (self.args.len as usize).div_ceil(MARKED)
    }
}

pub(crate) struct RowsTable<'a> {
    /// The part that the host knows, which comes first.
    pub words: Vec<u32>,
    /// With the bits that the device finds.
    pub len: usize,
    /// Each with the place of its bits.
    masks: Vec<(&'a Array, usize)>,
    gradients: Vec<(&'a Array, Shape, usize)>,
}

impl<'a> RowsTable<'a> {
    /// Fails if it would take over `room` words.
    pub fn new(shapes: &[Shape], subset: &'a Subset<'_>, room: usize) -> Result<Self> {
        let mut records = vec![RowsRecord::default(); shapes.len()];
        let (mut words, mut masks) = (vec![0; RowsRecord::WORDS * shapes.len()], Vec::new());
        for (selection, tensors) in &subset.selections {
            let Selection::Lookup(lookup) = selection else { continue };
            let bits = row_bits(shapes[tensors[0]].rows, lookup.pairs.iter().map(|&[row, _]| row));
            let [bits_at, ranks_at, gradient_at] =
                [0, 1, 2].map(|part| (words.len() + part * bits.len()) as u32);
            records[tensors[0]] =
                RowsRecord { width: lookup.width as u32, bits_at, ranks_at, gradient_at };
            words.extend(&bits);
            let rank =
                |sum: &mut u32, word: &u32| Some(std::mem::replace(sum, *sum + word.count_ones()));
            words.extend(bits.iter().scan(0, rank));
            lookup.append_sums(&mut words);
        }

        let (mut len, mut gradients) = (words.len(), Vec::new());
        for (selection, tensors) in &subset.selections {
            let shape = shapes[tensors[0]];
            match selection {
                Selection::Mask(mask) => masks.push((mask, len)),
                Selection::Nonzero(gradient) => gradients.push((gradient, shape, len)),
                Selection::Lookup(_) => continue,
            }
            for &tensor in tensors {
                let (width, bits_at) = (shapes[tensor].width as u32, len as u32);
                records[tensor] = RowsRecord { width, bits_at, ..RowsRecord::default() };
            }
            len += shape.rows.div_ceil(BLOCK);
        }
        if len > room {
            let (needed, room) = (4 * len as u64, 4 * room as u64);
            return Err(Error::limit(format!(
                "a step's active rows and their gradients take {needed} bytes, and only {room} fit"
            )));
        }
        words[..RowsRecord::WORDS * shapes.len()].copy_from_slice(bytemuck::cast_slice(&records));
        Ok(Self { words, len, masks, gradients })
    }

    /// What must be cleared before its [marks](Self::marks), once the table has its place.
    pub fn unmarked(&self, table: &View) -> Option<View> {
        self.gradients.first().map(|&(.., at)| table.slice(at..self.len))
    }

    /// Each reads at most `most_words`.
    pub fn marks(&self, table: &View, most_words: usize) -> impl Iterator<Item = Mark> {
        self.gradients.iter().flat_map(move |&(gradient, shape @ Shape { rows, width }, at)| {
            gradient.parts(shape.len(), most_words).map(move |(part, view)| {
                let args = MarkArgs {
                    len: part.len() as u32,
                    bits: gradient.packing.bits() as u32,
                    magnitude: gradient.packing.magnitude(),
                    width: width as u32,
                    first_row: (part.start / width) as u32,
                    first_column: (part.start % width) as u32,
                    gradient_at: 0,
                    marks_at: 0,
                };
                Mark { args, gradient: view, marks: table.slice(at..at + rows.div_ceil(BLOCK)) }
            })
        })
    }

    /// What packs the masks into the table, after that clearing.
    pub fn converts(&self, table: &View) -> impl Iterator<Item = Convert> {
        self.masks.iter().map(|&(mask, at)| {
            let bits = Array::from(table.slice(at..at + mask.len().div_ceil(BLOCK)));
            Convert::new(mask, &bits.packed(Packing::Bits), mask.len())
        })
    }
}
