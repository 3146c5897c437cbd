//! Copies between burn's tensors and wgfuse's.

use burn::tensor::{Shape, wgpu::wgpu};
use burn_cubecl::cubecl::future::block_on;
use wgfuse::{Piece, Precision, Tensor};

use crate::{
    Error, Gpu, Result,
    array::Primitive,
    memory::{self, Memory},
};

/// Copies into wgfuse's tensors, then some work, then copies out of them, all in one submit.
#[derive(Default)]
pub(crate) struct Transfer {
    /// Each burn tensor, and the wgfuse one of its shape to copy it to.
    pub inputs: Vec<(Primitive, Tensor)>,
    /// Each is copied to a new burn tensor.
    pub outputs: Vec<Tensor>,
}

impl Transfer {
    /// Returns the outputs' copies. `record` records the work, and nothing is submitted if it fails.
    pub fn submit(
        self,
        gpu: &Gpu,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> wgfuse::Result<()>,
    ) -> Result<Vec<Primitive>> {
        let inputs = self.inputs.iter().map(|(from, _)| from.clone());
        let shapes = self.outputs.iter().map(|from| Shape::from(from.shape().to_vec()));
        let (memory, copies) = memory::expose(gpu, inputs, shapes)?;
        let (sources, targets) = memory.split_at(self.inputs.len());

        let (device, queue) = gpu.wgpu();
        let descriptor = wgpu::CommandEncoderDescriptor { label: Some("wgfuse-burn") };
        let mut encoder = device.create_command_encoder(&descriptor);
        for (from, (_, to)) in sources.iter().zip(&self.inputs) {
            for to in pieces(to)? {
                let (buffer, start) = locate(&to, from);
                encoder.copy_buffer_to_buffer(buffer, start, to.buffer(), to.offset(), to.size());
            }
        }
        record(&mut encoder)?;
        for (from, to) in self.outputs.iter().zip(targets) {
            for from in pieces(from)? {
                let ((buffer, start), size) = (locate(&from, to), from.size());
                encoder.copy_buffer_to_buffer(from.buffer(), from.offset(), buffer, start, size);
            }
        }

        // Outside a scope, burn's handler would take the error, and the copies would be garbage.
        let scope = device.push_error_scope(wgpu::ErrorFilter::Validation);
        queue.submit([encoder.finish()]);
        queue.on_submitted_work_done(move || drop(memory));
        block_on(scope.pop()).map_or(Ok(copies), |error| Err(Error::device(error)))
    }
}

fn pieces(tensor: &Tensor) -> wgfuse::Result<Vec<Piece>> {
    match tensor.precision() {
        Precision::F32 => tensor.pieces(),
        // Only an edit can have added it.
        other => Err(wgfuse::Error::Unsupported(format!("{tensor:?} is {other}, not f32"))),
    }
}

/// The buffer and the byte at which burn keeps a piece's elements.
fn locate<'a>(piece: &Piece, Memory { place, .. }: &'a Memory) -> (&'a wgpu::Buffer, u64) {
    (&place.buffer, place.offset + (piece.elements().start * size_of::<f32>()) as u64)
}
