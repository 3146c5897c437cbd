//! NumPy's memory, in and out.

use bytemuck::Pod;
use pyo3::{buffer::PyUntypedBuffer, exceptions::PyMemoryError, prelude::*, types::PyByteArray};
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
        array(py, self.0.len(), |to| to.copy_from_slice(&self.0))
    }
}

/// The same, written where NumPy will have them.
pub fn array<T: Pod>(
    py: Python<'_>,
    len: usize,
    fill: impl FnOnce(&mut [T]),
) -> PyResult<Bound<'_, PyByteArray>> {
    let size = len.checked_mul(size_of::<T>()).filter(|&size| size <= isize::MAX as usize);
    let size = size.ok_or_else(|| PyMemoryError::new_err("the results are too many"))?;
    PyByteArray::new_with(py, size, |bytes| {
        // Python aligns any bytes that it allocates.
        fill(if len == 0 { &mut [] } else { bytemuck::cast_slice_mut(bytes) });
        Ok(())
    })
}

/// The scores, the ids, and the number of slots that each row has.
pub type Lists<'py> = (Bound<'py, PyByteArray>, Bound<'py, PyByteArray>, usize);

/// Those of consecutive batches. An unused slot has the id −1, and this score.
pub fn lists<'py>(
    py: Python<'py>,
    found: &[Shortlists],
    unused: f32,
    id: impl Fn(u32) -> i64,
) -> PyResult<Lists<'py>> {
    let slots = found.iter().map(Shortlists::top).fold(1, usize::max);
    let len = slots.saturating_mul(found.iter().map(Shortlists::rows).sum());
    let scores = array(py, len, |to| {
        spread(found, to, (slots, unused), |_, score| score);
    })?;
    let atoms = array(py, len, |to| {
        spread(found, to, (slots, -1_i64), |atom, _| id(atom));
    })?;
    Ok((scores, atoms, slots))
}

/// Writes so many slots for each row: what `value` makes of each used one, and then `unused`.
fn spread<T: Copy>(
    found: &[Shortlists],
    mut to: &mut [T],
    (slots, unused): (usize, T),
    value: impl Fn(u32, f32) -> T,
) {
    for lists in found {
        let own = to.split_off_mut(..lists.rows() * slots).unwrap_or_default();
        let stride = lists.stride();
        // Short rows are best taken all in one loop.
        let is_full =
            stride == slots && lists.counts().iter().all(|&count| count as usize == slots);
        if is_full {
            let all = lists.atoms().iter().zip(lists.scores());
            own.iter_mut().zip(all).for_each(|(to, (&atom, &score))| *to = value(atom, score));
            continue;
        }
        own.fill(unused);
        for (row, own) in own.chunks_mut(slots).enumerate() {
            own.iter_mut()
                .zip(lists.row(row))
                .for_each(|(to, (atom, score))| *to = value(atom, score));
        }
    }
}
