//! Finds the wgpu buffers behind burn's tensors.
//!
//! A tensor is a promise from burn's fusion layer, which holds a handle to cubecl's memory. Each of
//! those has a thread of its own, so each is asked once about all the tensors.

use std::sync::mpsc;

use burn::{
    backend::{
        DispatchDevice, ExecutionError,
        fusion::{
            FusionHandle, get_client,
            stream::{Operation, StreamId},
        },
        ir::{CustomOpIr, HandleContainer, OperationIr, TensorIr},
    },
    tensor::{DType, Shape},
};
use burn_cubecl::{
    CubeBackend, CubeDevice,
    cubecl::{
        server::{Handle, ServerError},
        wgpu::{AutoCompiler, WgpuResource, WgpuServer},
    },
    fusion::FusionCubeRuntime,
    kernel::into_contiguous,
    ops::numeric::empty_device_contiguous_dtype,
};

use crate::{Error, Gpu, Result, array::Primitive};

/// A contiguous tensor's memory, which burn neither reuses nor moves until this is dropped.
pub(crate) struct Memory {
    pub place: WgpuResource,
    /// cubecl does not export its type.
    _claim: Box<dyn Send>,
}

/// Makes unwritten tensors of `shapes`. Returns the memory of `inputs` and then of those, and the
/// new tensors. All of burn's work on that memory has been submitted by then.
pub(crate) fn expose(
    gpu: &Gpu,
    inputs: impl Iterator<Item = Primitive>,
    shapes: impl Iterator<Item = Shape>,
) -> Result<(Vec<Memory>, Vec<Primitive>)> {
    let device = gpu.device();
    let DispatchDevice::Cube(cube) = device.as_dispatch() else {
        unreachable!("a wgpu device is one of cubecl's")
    };
    let fusion = get_client::<CubeBackend>(cube);
    let inputs: Vec<_> = inputs.map(Primitive::into_ir).collect();
    let output = |shape| TensorIr::uninit(fusion.create_empty_handle(), shape, DType::F32);
    let ir = CustomOpIr::new("wgfuse", &inputs, &Vec::from_iter(shapes.map(output)));

    let (sender, receiver) = mpsc::channel();
    let operation = SendHandles { ir: ir.clone(), device: cube.clone(), sender };
    let outputs = fusion.register(StreamId::current(), OperationIr::Custom(ir), operation);
    // This runs the operation, and submits the kernels that write its inputs or last used the
    // memory of its outputs.
    device.flush().map_err(Error::device)?;
    let failed = |_| Error::device("burn could not compute a weight or a gradient");
    Ok((claim(cube, receiver.try_recv().map_err(failed)?)?, outputs))
}

/// Sends the handles of its inputs, made contiguous, and of its outputs, which it only allocates.
#[derive(Debug)]
struct SendHandles {
    ir: CustomOpIr,
    device: CubeDevice,
    sender: mpsc::Sender<Vec<Handle>>,
}

impl Operation<FusionCubeRuntime> for SendHandles {
    fn execute(
        &self,
        tensors: &mut HandleContainer<FusionHandle<FusionCubeRuntime>>,
    ) -> Result<(), ExecutionError> {
        let mut handles = Vec::new();
        for input in &self.ir.inputs {
            handles.push(into_contiguous(tensors.get_float_tensor::<CubeBackend>(input)).handle);
        }
        let client = self.device.client();
        for TensorIr { id, shape, dtype, .. } in &self.ir.outputs {
            let (client, device) = (client.clone(), self.device.clone());
            let output = empty_device_contiguous_dtype(client, device, shape.clone(), *dtype);
            handles.push(output.handle.clone());
            tensors.register_float_tensor::<CubeBackend>(id, output);
        }
        // If nobody is listening, the flush has failed and said why.
        let _ = self.sender.send(handles);
        Ok(())
    }
}

fn claim(device: &CubeDevice, handles: Vec<Handle>) -> Result<Vec<Memory>> {
    let client = device.client();
    let claim = |handle| {
        let claim = client.get_resource::<WgpuServer<AutoCompiler>>(handle)?;
        Ok(Memory { place: claim.resource().clone(), _claim: Box::new(claim) })
    };
    let claim_all = || -> Result<_, ServerError> {
        let memory = handles.into_iter().map(claim).collect::<Result<_, ServerError>>()?;
        // Claiming a tensor from another thread's stream moves that stream's kernels to this one.
        client.flush().map(|()| memory)
    };
    client.exclusive(claim_all).flatten().map_err(Error::device)
}
