//! NumPy's memory, in and out.

use bytemuck::Pod;
use pyo3::{buffer::PyUntypedBuffer, prelude::*, types::PyByteArray};
use wgfuse::{
    Matrix, Precision, Shortlists,
    half::{bf16, f16},
};

use crate::error::{Result, invalid};

/// A contiguous array, which cannot be freed or resized while this lives.
pub struct Buffer(PyUntypedBuffer);

impl FromPyObject<'_, '_> for Buffer {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let buffer = PyUntypedBuffer::get(&object)?;
        if buffer.is_c_contiguous() {
            Ok(Self(buffer))
        } else {
            Err(invalid("the array is not contiguous").into())
        }
    }
}

impl Buffer {
    pub fn of<T: Pod>(&self) -> Result<&[T]> {
        let len @ 1.. = self.0.len_bytes() else { return Ok(&[]) };
        #[expect(unsafe_code, reason = "Python lends memory as a pointer")]
        // SAFETY: the export keeps so many contiguous bytes alive. As with NumPy's own functions, the
        // caller must not write them from another thread meanwhile.
        let bytes = unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast::<u8>(), len) };
        bytemuck::try_cast_slice(bytes).map_err(invalid)
    }
}

pub fn optional<T: Pod>(buffer: &Option<Buffer>) -> Result<Option<&[T]>> {
    buffer.as_ref().map(Buffer::of).transpose()
}

/// A matrix, its width and its precision.
#[derive(FromPyObject)]
pub struct Rows(Buffer, usize, String);

impl Rows {
    pub fn matrix(&self) -> Result<Matrix<'_>> {
        let Self(values, width, precision) = self;
        Ok(match precision.parse()? {
            Precision::F16 => Matrix::new(values.of::<f16>()?, *width)?,
            Precision::Bf16 => Matrix::new(values.of::<bf16>()?, *width)?,
            _ => Matrix::new(values.of::<f32>()?, *width)?,
        })
    }
}

/// Numbers for `numpy.frombuffer`.
pub struct Out<T>(pub Vec<T>);

impl<'py, T: Pod> IntoPyObject<'py> for Out<T> {
    type Target = PyByteArray;
    type Output = Bound<'py, PyByteArray>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        PyByteArray::new_with(py, size_of_val(&*self.0), |bytes| {
            bytes.copy_from_slice(bytemuck::cast_slice(&self.0));
            Ok(())
        })
    }
}

/// The scores and the atoms, with the same number of slots for each row.
pub type Lists = (Out<f32>, Out<i64>);

/// An unused slot has the atom −1, and this score.
pub fn lists(found: &Shortlists, unused: f32) -> Result<Lists> {
    let top = found.top();
    let (mut scores, mut atoms) = (Vec::new(), Vec::new());
    let len = found.rows().saturating_mul(top);
    let reserved = scores.try_reserve_exact(len).and(atoms.try_reserve_exact(len));
    reserved.map_err(|_| {
        wgfuse::Error::OutOfMemory(format!("{} rows of {top} results", found.rows()))
    })?;
    for (row, (numbers, values)) in found.iter().enumerate() {
        scores.extend(values);
        scores.resize((row + 1) * top, unused);
        atoms.extend(numbers.iter().map(|&atom| i64::from(atom)));
        atoms.resize((row + 1) * top, -1);
    }
    Ok((Out(scores), Out(atoms)))
}
