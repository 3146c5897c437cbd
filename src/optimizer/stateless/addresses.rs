//! Where a prepared step's tensors were at its last call, and the slices that this one lends.

use wgpu::BufferUsages;

use super::memory::{Bytes, Checked};
use crate::{
    Error, Result,
    backend::{
        Array, Buffer, StepTensor, View,
        host::{HostBuffer, Loan, Words, lend},
    },
    memory::{Shape, zeroed},
    numbers::Packing,
    optimizer::model::Declaration,
    plan::step::slot,
    tensor::require_usage,
};

/// The place of LAMB's two norms, after a tensor's arrays.
pub(super) const NORMS: usize = slot::COUNT;

pub(super) struct Addresses {
    pub tensors: Vec<StepTensor>,
    /// For each tensor, a bit for each slot that holds a buffer for slices. Such a buffer stays, wherever
    /// the slice is.
    for_slices: Vec<u16>,
    /// Whether `tensors` has changed since the steps were planned.
    pub moved: bool,
    /// For slices that must be copied, from earlier calls.
    spare: Vec<Vec<u32>>,
}

/// One call's slices.
#[derive(Default)]
pub(super) struct Slices<'a> {
    loans: Vec<Loan<'a>>,
    /// Those that are not whole words, each with its buffer and its copy.
    copied: Vec<(Bytes<'a>, HostBuffer, Vec<u32>)>,
    /// Whether any memory is not in slices, which Rust has proved to be apart.
    pub may_overlap: bool,
}

impl Addresses {
    pub fn new(declared: &[(Declaration, usize)]) -> Self {
        let shapes = declared.iter().map(|(tensor, _)| Shape::of(&tensor.shape));
        let tensors =
            Vec::from_iter(shapes.map(|shape| StepTensor { shape, ..StepTensor::default() }));
        Self { for_slices: vec![0; tensors.len()], tensors, moved: true, spare: Vec::new() }
    }

    /// Forgets those of a tensor's arrays whose slots are not `kept`.
    pub fn retain(&mut self, tensor: usize, kept: impl Fn(usize) -> bool) {
        for (slot, array) in self.tensors[tensor].arrays.iter_mut().enumerate() {
            if !kept(slot) && array.take().is_some() {
                (self.moved, self.for_slices[tensor]) =
                    (true, self.for_slices[tensor] & !(1 << slot));
            }
        }
    }

    pub fn set_group(&mut self, tensor: usize, group: Option<usize>) {
        self.moved |= std::mem::replace(&mut self.tensors[tensor].group, group) != group;
    }

    pub fn place<'a>(
        &mut self,
        (tensor, slot): (usize, usize),
        (memory, packing): (Checked<'a>, Packing),
        slices: &mut Slices<'a>,
    ) -> Result<()> {
        let bytes = match memory {
            Checked::Slice(bytes) => bytes,
            Checked::Array(array) => {
                slices.may_overlap = true;
                self.for_slices[tensor] &= !(1 << slot);
                return self.set(tensor, slot, array);
            }
        };
        let len = bytes.as_slice().len().div_ceil(4);
        if self.for_slices[tensor] & 1 << slot == 0 {
            self.set(
                tensor,
                slot,
                Array::from(Buffer::Host(HostBuffer::vacant(len)).whole()).packed(packing),
            )?;
            self.for_slices[tensor] |= 1 << slot;
        }
        let Some(buffer) = self.view(tensor, slot).map(|view| view.buffer.host().clone()) else {
            return Ok(());
        };
        match bytes.into_words() {
            Ok(words) => slices.loans.push(Loan { buffer, words }),
            Err(bytes) => {
                let mut copy = self
                    .spare
                    .pop()
                    .filter(|copy| copy.len() == len)
                    .map_or_else(|| zeroed(len), Ok)?;
                copy[len - 1] = 0;
                bytemuck::cast_slice_mut(&mut copy)[..bytes.as_slice().len()]
                    .copy_from_slice(bytes.as_slice());
                slices.copied.push((bytes, buffer, copy));
            }
        }
        Ok(())
    }

    fn view(&self, tensor: usize, slot: usize) -> Option<&View> {
        match slot {
            NORMS => self.tensors[tensor].norms.as_ref(),
            _ => self.tensors[tensor].arrays[slot].as_ref()?.views().first(),
        }
    }

    fn set(&mut self, tensor: usize, slot: usize, array: Array) -> Result<()> {
        let place = &mut self.tensors[tensor];
        if slot == NORMS {
            require_usage(&array, &format!("#{tensor}"), BufferUsages::COPY_DST)?;
            (place.norms, self.moved) = (array.views().first().cloned(), true);
        } else if place.arrays[slot].as_ref() != Some(&array) {
            (place.arrays[slot], self.moved) = (Some(array), true);
        }
        Ok(())
    }

    /// Runs `body` with the slices in their buffers.
    pub fn with(
        &mut self,
        slices: Slices<'_>,
        body: impl FnOnce() -> Result<(), Error>,
    ) -> Result<()> {
        let Slices { mut loans, mut copied, .. } = slices;
        loans.extend(
            copied.iter_mut().map(|(_, buffer, copy)| Loan {
                buffer: buffer.clone(),
                words: Words::Unique(copy),
            }),
        );
        lend(loans, body)?;
        self.spare.clear();
        for (bytes, _, copy) in copied.into_iter().rev() {
            if let Bytes::Unique(bytes) = bytes {
                bytes.copy_from_slice(&bytemuck::cast_slice(&copy)[..bytes.len()]);
            }
            self.spare.push(copy);
        }
        Ok(())
    }
}
