//! A burn tensor of any rank, and the checks that it must pass to be copied.

use burn::{
    backend::{Wgpu, tensor::FloatTensor},
    tensor::{DType, Device, Tensor},
};

use crate::{Error, Gpu, Result};

/// What a [`Tensor`] holds on burn's GPU back end.
pub(crate) type Primitive = FloatTensor<Wgpu>;

/// A parameter's weights or gradient. It may be of any type and on any device, since a model may
/// hold tensors that the optimizer never touches.
pub(crate) struct Array {
    pub shape: Vec<usize>,
    dtype: DType,
    device: Device,
    /// `None` if it is quantized, or of another back end.
    primitive: Option<Primitive>,
}

impl Array {
    pub fn new<const D: usize>(tensor: Tensor<D>) -> Self {
        Self {
            shape: tensor.dims().into(),
            dtype: tensor.dtype(),
            device: tensor.device(),
            primitive: tensor.without_autodiff().try_into_primitive::<Wgpu>().ok(),
        }
    }

    /// Its primitive, if it is f32, of this shape and on `gpu`. `name` is for the error.
    pub fn checked(self, gpu: &Gpu, name: &str, shape: &[usize]) -> Result<Primitive> {
        if self.dtype != DType::F32 {
            return Err(Error::Precision { name: name.into(), found: self.dtype });
        }
        if self.shape != shape {
            let (name, expected) = (name.into(), shape.into());
            return Err(Error::Shape { name, expected, found: self.shape });
        }
        let primitive = self.primitive.filter(|_| self.device == gpu.device());
        primitive.ok_or_else(|| Error::OtherDevice(name.into()))
    }
}
