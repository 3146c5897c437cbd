//! Handles to arrays in an engine's memory, shared by the optimizer and the scorer.

mod buffer_range;
#[cfg(feature = "cudarc")]
mod cuda;
mod piece;

use std::{
    fmt,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

pub use buffer_range::BufferRange;
pub(crate) use buffer_range::require_usage;
pub use piece::Piece;
use wgpu::BufferUsages;

use crate::{
    Element, Engine, Error, Matrix, Precision, Result,
    backend::{Array, Placement, Readback, View},
    memory::{Shape, Size, element_count},
    numbers::BLOCK,
};

/// A handle to one array in an engine's memory: some weights, their gradient or half copy, a
/// range of the caller's buffer, or an array of its own. Clones name the same memory.
///
/// Reads and writes take their place in the queue when they are called, and so come before anything
/// in an encoder that has yet to be submitted.
///
/// ```
/// use wgfuse::{Engine, Params};
///
/// let params = Params::builder().add("w", [2, 2]).build(&Engine::auto()?)?;
/// let w = params.weights("w")?;
/// w.write(&[1.0, 2.0, 3.0, 4.0])?;
/// assert_eq!(w.read().wait()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    pub(crate) engine: Engine,
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) array: Array,
    pub(crate) lease: Lease,
}

/// Shared by all handles to some memory, and ended when its contents move elsewhere.
#[derive(Clone, Default)]
pub(crate) struct Lease(Arc<AtomicBool>);

impl Lease {
    pub fn end(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn has_ended(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// The elements in a tensor of this shape.
pub(crate) fn checked_len(name: &str, shape: &[usize]) -> Result<usize> {
    element_count(shape)
        .ok_or_else(|| Error::tensor(name, format!("of shape {shape:?} is too large")))
}

impl Tensor {
    /// Allocates a tensor of f32 zeros that belongs to no model, such as for rows to search. `name`
    /// is for error messages.
    ///
    /// ```
    /// use wgfuse::{Engine, Tensor};
    ///
    /// let queries = Tensor::zeros(&Engine::auto()?, "queries", [2, 3])?;
    /// assert_eq!(queries.read().wait()?, [0.0; 6]);
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Tensor`] if the shape overflows an address; [`Error::OutOfMemory`].
    pub fn zeros(engine: &Engine, name: &str, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let shape = shape.into();
        checked_len(name, &shape)?;
        let sizes = [Size::of(&shape)];
        let array =
            Array::arena(engine.as_backend(), name, &sizes, Placement::default())?.remove(0);
        Ok(Self {
            engine: engine.clone(),
            name: name.into(),
            shape,
            array,
            lease: Lease::default(),
        })
    }

    /// Views a range of the caller's buffer as a tensor. `name` is for error messages.
    ///
    /// # Errors
    /// [`Error::Tensor`] if the range is misaligned, is not the shape's size or is not in a storage
    /// buffer; [`Error::Unsupported`] for a buffer of another back end's.
    pub fn from_buffer(
        engine: &Engine,
        name: &str,
        shape: impl Into<Vec<usize>>,
        range: impl Into<BufferRange>,
    ) -> Result<Self> {
        let shape = shape.into();
        let array = range.into().array(engine, name, "values", checked_len(name, &shape)?)?;
        Ok(Self {
            engine: engine.clone(),
            name: name.into(),
            shape,
            array,
            lease: Lease::default(),
        })
    }

    /// Its dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Whether the tensor has since moved, so that this handle and any bind group made from its
    /// pieces must be made anew. A stale handle refuses all other use.
    pub fn is_stale(&self) -> bool {
        self.lease.has_ended()
    }

    /// How its numbers are stored. Halves are two to a word, the first in its low bits.
    pub fn precision(&self) -> Precision {
        self.array.packing.precision()
    }

    fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Replaces all its values, rounding them to the nearest if its precision is less.
    ///
    /// # Errors
    /// [`Error::Tensor`] if the length is wrong, or the caller's buffer lacks `COPY_DST`.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        let array = self.current()?;
        if values.len() != self.len() {
            let problem = format!("has {} elements, not {}", self.len(), values.len());
            return Err(Error::tensor(&self.name, problem));
        }
        require_usage(array, &self.name, BufferUsages::COPY_DST)?;
        array.write(self.engine.as_backend(), &Matrix::new(values, 1)?.packed(array.packing))
    }

    /// Fetches all its values. It fails with [`Error::Stale`], or with [`Error::Tensor`] if the
    /// caller's buffer lacks `COPY_SRC`.
    pub fn read(&self) -> Readback<Vec<f32>> {
        Readback::start(|| {
            require_usage(self.current()?, &self.name, BufferUsages::COPY_SRC)?;
            self.array.read(self.engine.as_backend(), self.len())
        })
    }

    /// Fetches some of its rows, of which it has one for each first index. It fails as
    /// [`Self::read`] does, or with [`Error::Tensor`] for rows that it lacks.
    ///
    /// ```
    /// let x = wgfuse::Tensor::zeros(&wgfuse::Engine::auto()?, "x", [3, 2])?;
    /// x.write(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    /// assert_eq!(x.read_rows(1..2).wait()?, [3.0, 4.0]);
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    pub fn read_rows(&self, rows: Range<usize>) -> Readback<Vec<f32>> {
        Readback::start(|| {
            require_usage(self.current()?, &self.name, BufferUsages::COPY_SRC)?;
            let Shape { rows: count, width } = Shape::of(&self.shape);
            if rows.start > rows.end || rows.end > count {
                return Err(Error::tensor(
                    &self.name,
                    format!("has {count} rows, so not {rows:?}"),
                ));
            }
            // A packed array can be cut only between blocks.
            let (start, end, packing) = (rows.start * width, rows.end * width, self.array.packing);
            let lead = start % BLOCK;
            let blocks = self.array.slice(packing.words(start - lead)..packing.words(end));
            Ok(blocks.read(self.engine.as_backend(), end - start + lead)?.map(move |mut values| {
                values.drain(..lead);
                Ok(values)
            }))
        })
    }

    /// Where it lies on the device: no piece if it is empty, one if it fits a binding, else several,
    /// cut between rows unless one row is itself too long. Each is aligned for binding. A tensor in
    /// the caller's own buffer is the one range that was given.
    ///
    /// # Errors
    /// [`Error::Unsupported`] unless the engine is wgpu's.
    pub fn pieces(&self) -> Result<Vec<Piece>> {
        self.engine.require_wgpu("binding a tensor")?;
        let elements = |words| self.array.packing.room(words).min(self.len());
        let pieces = self.current()?.pieces();
        Ok(pieces
            .map(|(words, view)| Piece::new(elements(words.start)..elements(words.end), view))
            .collect())
    }

    /// The whole tensor, for a bind group's entry.
    ///
    /// # Errors
    /// As [`Self::pieces`], and [`Error::Tensor`] unless that would give just one.
    pub fn binding(&self) -> Result<wgpu::BindingResource<'_>> {
        self.engine.require_wgpu("binding a tensor")?;
        self.in_one_piece().inspect(|view| view.buffer.share()).map(View::binding)
    }

    fn in_one_piece(&self) -> Result<&View> {
        match self.current()?.views() {
            [view] => Ok(view),
            views => Err(Error::tensor(&self.name, format!("is in {} pieces, not 1", views.len()))),
        }
    }

    pub(crate) fn current(&self) -> Result<&Array> {
        if self.is_stale() {
            return Err(Error::Stale(format!(
                "tensor {:?} has moved since this handle was made",
                self.name
            )));
        }
        Ok(&self.array)
    }

    /// Its memory, as f32 for work on `engine`.
    pub(crate) fn on(&self, engine: &Engine) -> Result<&Array> {
        if !self.engine.is(engine) {
            return Err(Error::tensor(&self.name, "belongs to another engine"));
        }
        if self.array.packing.is_packed() {
            return Err(Error::tensor(&self.name, format!("is {}, not f32", self.precision())));
        }
        self.current()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}, {:?})", self.name, self.shape)
    }
}
