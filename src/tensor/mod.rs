//! Handles to arrays in an engine's memory, shared by the optimizer and the scorer.

mod averages;
mod buffer_range;
#[cfg(feature = "cudarc")]
mod cuda;
mod lease;
mod piece;
mod transfer;

use std::fmt;

pub(crate) use averages::{Average, Averages, Followers, Role};
pub use buffer_range::BufferRange;
pub(crate) use buffer_range::require_usage;
pub(crate) use lease::Lease;
pub use piece::Piece;

use crate::{
    Engine, Error, Precision, Result,
    backend::{Array, Placement, View},
    memory::{Size, element_count},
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
    pub(crate) role: Role,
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
        Ok(Self::over(engine, name, shape, array))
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
        Ok(Self::over(engine, name, shape, array))
    }

    /// A handle that never goes stale.
    pub(crate) fn over(engine: &Engine, name: &str, shape: Vec<usize>, array: Array) -> Self {
        let (engine, lease) = (engine.clone(), Lease::default());
        Self { engine, name: name.into(), shape, array, lease, role: Role::Plain }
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

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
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
        self.in_precision_on(engine, Precision::F32)
    }

    pub(crate) fn in_precision_on(&self, engine: &Engine, wanted: Precision) -> Result<&Array> {
        if !self.engine.is(engine) {
            return Err(Error::tensor(&self.name, "belongs to another engine"));
        }
        if self.precision() != wanted {
            return Err(Error::tensor(
                &self.name,
                format!("is {}, not {wanted}", self.precision()),
            ));
        }
        self.current()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}, {:?})", self.name, self.shape)
    }
}
