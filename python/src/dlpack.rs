//! The parts of DLPack 1 that describe a tensor, as its C header lays them out.

#![expect(unsafe_code, reason = "DLPack is a C interface")]

use std::ffi::{c_int, c_void};

use pyo3::{exceptions::PyRuntimeError, ffi::PyObject, prelude::*, types::PyCapsule};

pub const CPU: (i32, i32) = (1, 0);
pub const CUDA: i32 = 2;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DataType {
    pub const I32: Self = Self::new(0, 32);
    pub const U8: Self = Self::new(1, 8);
    pub const U16: Self = Self::new(1, 16);
    pub const F16: Self = Self::new(2, 16);
    pub const F32: Self = Self::new(2, 32);
    pub const F64: Self = Self::new(2, 64);
    pub const BF16: Self = Self::new(4, 16);

    const fn new(code: u8, bits: u8) -> Self {
        Self { code, bits, lanes: 1 }
    }

    pub fn bytes(self) -> usize {
        usize::from(self.bits / 8)
    }
}

#[derive(Default)]
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct ManagedTensorVersioned {
    version: [u32; 2],
    context_and_deleter: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

#[repr(C)]
struct ExchangeApi {
    version: [u32; 2],
    previous_and_other_functions: [*mut c_void; 4],
    describe: Option<Describe>,
}

type Describe = unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int;

/// Relabels an exported bf16 tensor as uint16, which NumPy can take, and says whether it was one.
#[pyfunction]
pub fn retype_bf16(capsule: &Bound<'_, PyCapsule>) -> PyResult<bool> {
    let tensor: *mut Tensor = if capsule.is_valid_checked(Some(c"dltensor")) {
        capsule.pointer_checked(Some(c"dltensor"))?.cast().as_ptr()
    } else {
        let managed = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: a capsule of this name holds this struct, whose version comes first for good.
        let managed = unsafe { managed.cast::<ManagedTensorVersioned>().as_mut() };
        if managed.version[0] != 1 {
            return Ok(false);
        }
        &raw mut managed.tensor
    };
    // SAFETY: an unconsumed capsule's description is its holder's own, and begins with the tensor.
    let dtype = unsafe { &mut (*tensor).dtype };
    let is_bf16 = *dtype == DataType::BF16;
    *dtype = if is_bf16 { DataType::U16 } else { *dtype };
    Ok(is_bf16)
}

/// Describes the tensors of some exact classes, in a few tens of nanoseconds each.
pub struct Exchange<'py> {
    classes: Vec<Bound<'py, PyAny>>,
    describe: Describe,
}

/// It is good until Python code next runs.
pub struct Description<'a> {
    pub address: usize,
    pub device: (i32, i32),
    pub dtype: DataType,
    pub shape: &'a [i64],
    pub strides: &'a [i64],
}

impl<'py> Exchange<'py> {
    /// The others must be subclasses of the first.
    pub fn new(classes: Vec<Bound<'py, PyAny>>) -> PyResult<Self> {
        let capsule = classes[0].getattr("__dlpack_c_exchange_api__")?.cast_into::<PyCapsule>()?;
        let api = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?;
        // SAFETY: a capsule of this name holds this struct, which lives as long as the process.
        let api = unsafe { api.cast::<ExchangeApi>().as_ref() };
        let describe = api.describe.filter(|_| api.version[0] == 1);
        let describe = describe
            .ok_or_else(|| PyRuntimeError::new_err("this PyTorch does not speak DLPack 1"))?;
        Ok(Self { classes, describe })
    }

    /// There is none for another class, or for a tensor with no strided memory.
    pub fn describe<'a>(&self, object: &'a Bound<'py, PyAny>) -> Option<Description<'a>> {
        self.classes.iter().find(|class| class.as_ptr() == object.get_type_ptr().cast())?;
        let mut tensor = Tensor::default();
        // SAFETY: the GIL is held, and the object is of the class that the function came from.
        if unsafe { (self.describe)(object.as_ptr(), &raw mut tensor) } != 0 {
            drop(PyErr::take(object.py()));
            return None;
        }
        let dimensions = |numbers: *const i64| match tensor.ndim as usize {
            0 => &[][..],
            // SAFETY: DLPack 1.2 gives a shape and strides of this length, which the object owns.
            ndim => unsafe { std::slice::from_raw_parts(numbers, ndim) },
        };
        Some(Description {
            address: tensor.data.expose_provenance() + tensor.byte_offset as usize,
            device: (tensor.device_type, tensor.device_id),
            dtype: tensor.dtype,
            shape: dimensions(tensor.shape),
            strides: dimensions(tensor.strides),
        })
    }
}

impl Description<'_> {
    pub fn len(&self) -> usize {
        self.shape.iter().product::<i64>() as usize
    }

    /// The sizes and strides of the dimensions whose strides matter.
    fn axes(&self) -> impl DoubleEndedIterator<Item = (i64, i64)> {
        let is_empty = self.shape.contains(&0);
        self.shape
            .iter()
            .copied()
            .zip(self.strides.iter().copied())
            .filter(move |&(size, _)| size > 1 && !is_empty)
    }

    pub fn is_row_major(&self) -> bool {
        self.axes()
            .try_rfold(1, |next, (size, stride)| (stride == next).then_some(next * size))
            .is_some()
    }

    /// Whether its elements fill their memory, in any order.
    pub fn is_dense(&self) -> bool {
        let grow = |next: i64, _| {
            self.axes().find(|&(_, stride)| stride == next).map(|(size, _)| next * size)
        };
        self.axes().try_fold(1, grow).is_some()
    }

    pub fn is_laid_out_as(&self, other: &Self) -> bool {
        let same = |a: &[i64], b: &[i64]| a.iter().eq(b);
        same(self.shape, other.shape)
            && (same(self.strides, other.strides) || self.axes().eq(other.axes()))
    }
}
