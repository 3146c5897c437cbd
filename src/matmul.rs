//! The matrix product.

use std::fmt;

use crate::{
    Engine, Error, Result, Tensor,
    backend::{Array, BindingCache, Multiply, Op, Target, find_overlap},
    validate::require,
};

/// `C = α·op(A)·op(B) + β·C` in f32, where `op` may transpose. It is planned once for three tensors, and
/// then run or recorded as often as you like.
///
/// A tensor's last two dimensions are a matrix. Any before those are a batch, and must be the same in all
/// three. For a range of your own buffer, use [`Tensor::from_buffer`].
///
/// ```
/// use wgfuse::{Engine, Matmul, Tensor};
///
/// // A linear layer with 3 inputs and 2 outputs, on a batch of 8.
/// let engine = Engine::auto()?;
/// let tensor = |name, shape: [usize; 2]| Tensor::zeros(&engine, name, shape);
/// let (x, w, y) = (tensor("x", [8, 3])?, tensor("w", [2, 3])?, tensor("y", [8, 2])?);
/// let (dx, dw, dy) = (tensor("dx", [8, 3])?, tensor("dw", [2, 3])?, tensor("dy", [8, 2])?);
///
/// let mut forward = Matmul::builder(&x, &w, &y).transpose_b(true).build()?;
/// let mut to_inputs = Matmul::builder(&dy, &w, &dx).build()?;
/// let mut to_weights = Matmul::builder(&dy, &x, &dw).transpose_a(true).beta(1.0).build()?;
///
/// x.write_rows(0..1, &[1.0, 2.0, 3.0])?;
/// w.write(&[1.0, 1.0, 1.0, 0.0, 0.0, 2.0])?;
/// forward.run()?;
/// assert_eq!(y.read_rows(0..1).wait()?, [6.0, 6.0]);
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub struct Matmul {
    tensors: [Tensor; 3],
    /// `None` if C is empty.
    op: Option<Op>,
    cache: BindingCache,
}

/// Sets up a [`Matmul`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MatmulBuilder {
    tensors: [Tensor; 3],
    transposes: [bool; 2],
    alpha: f32,
    beta: f32,
}

impl Matmul {
    /// Starts with `C = A·B`.
    pub fn builder(a: &Tensor, b: &Tensor, c: &Tensor) -> MatmulBuilder {
        let tensors = [a, b, c].map(Tensor::clone);
        MatmulBuilder { tensors, transposes: [false; 2], alpha: 1.0, beta: 0.0 }
    }

    /// Multiplies. On a GPU it does not wait.
    ///
    /// # Errors
    /// [`Error::Stale`] if a tensor has moved, or is in a slice that is not lent; [`Error::Device`].
    pub fn run(&mut self) -> Result<()> {
        self.run_in(None)
    }

    /// Records the product into an encoder of the engine's device.
    ///
    /// # Errors
    /// As [`Self::run`], and [`Error::Unsupported`] unless the engine is wgpu's.
    pub fn record(&mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        self.run_in(self.tensors[2].engine.recording(encoder)?)
    }

    fn run_in(&mut self, target: Target<'_>) -> Result<()> {
        let Self { tensors, op, cache } = self;
        tensors.iter().try_for_each(|tensor| tensor.current().map(drop))?;
        tensors[2].engine.as_backend().run_cached(op.as_slice(), cache, target)
    }
}

impl MatmulBuilder {
    /// Takes the transpose of each of A's matrices.
    pub fn transpose_a(mut self, transpose: bool) -> Self {
        self.transposes[0] = transpose;
        self
    }

    /// Takes the transpose of each of B's matrices.
    pub fn transpose_b(mut self, transpose: bool) -> Self {
        self.transposes[1] = transpose;
        self
    }

    /// Multiplies the product by `alpha`. Default: 1.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Adds `beta` times what C held, so that 1 accumulates. At the default of 0, C is not read.
    pub fn beta(self, beta: f32) -> Self {
        Self { beta, ..self }
    }

    /// Checks the tensors, and compiles its kernels.
    ///
    /// # Errors
    /// [`Error::Shape`] if the shapes do not agree; [`Error::Tensor`] for one that is not f32, is of
    /// another engine, or is C and overlaps another; [`Error::Setting`] unless α and β are finite.
    pub fn build(self) -> Result<Matmul> {
        let Self { tensors, transposes: [transposes_a, transposes_b], alpha, beta } = &self;
        for (name, value) in [("alpha", *alpha), ("beta", *beta)] {
            require(name, value.into(), value.is_finite(), "finite")?;
        }
        let [matrices, m, n, k] = self.lens()?;
        let [a, b, c] = self.arrays(&tensors[2].engine)?;
        let op = if matrices * m * n == 0 {
            None
        } else {
            // A sum of no terms is one of a single 0.
            let zeros =
                |lines| Array::matrix(tensors[2].engine.as_backend(), "zeros", matrices * lines, 1);
            let (a, b, k) = if k == 0 { (zeros(m)?, zeros(n)?, 1) } else { (a, b, k) };
            let steps = [
                if *transposes_a { [m * k, 1, 0, m] } else { [m * k, k, 0, 1] },
                if *transposes_b { [k * n, 0, k, 1] } else { [k * n, 0, 1, n] },
                [m * n, n, 1, 0],
            ];
            let (lens, arrays) = ([matrices, m, n, k], [a, b, c]);
            Some(Op::Multiply(Multiply { lens, arrays, steps, alpha: *alpha, beta: *beta }))
        };
        tensors[2].engine.as_backend().compile(op.as_slice())?;
        Ok(Matmul { tensors: self.tensors, op, cache: BindingCache::default() })
    }

    /// The numbers of matrices, rows, columns and terms.
    fn lens(&self) -> Result<[usize; 4]> {
        let [a, b, c] = &self.tensors;
        let [transposes_a, transposes_b] = self.transposes;
        if let [Some((batch, [m, k])), Some(b), Some(c)] =
            [matrices(a, transposes_a), matrices(b, transposes_b), matrices(c, false)]
            && let n = c.1[1]
            && (b, c) == ((batch, [k, n]), (batch, [m, n]))
        {
            return Ok([batch.iter().product(), m, n, k]);
        }
        let [a, b, c] =
            [(a, transposes_a), (b, transposes_b), (c, false)].map(|(it, transposes)| {
                format!(
                    "{}{:?} of shape {:?}",
                    if transposes { "the transpose of " } else { "" },
                    it.name,
                    it.shape
                )
            });
        Err(Error::Shape(format!("{a} times {b} does not make {c}")))
    }

    fn arrays(&self, engine: &Engine) -> Result<[Array; 3]> {
        let [a, b, c] = self.tensors.each_ref().map(|tensor| tensor.on(engine).cloned());
        let arrays = [a?, b?, c?];
        let views =
            (0..3).flat_map(|at| arrays[at].views().iter().map(move |it| (at, it, at == 2)));
        match find_overlap(views) {
            Some([first, second]) => {
                let problem =
                    format!("overlaps its factor {:?}", self.tensors[first.min(second)].name);
                Err(Error::tensor(&self.tensors[2].name, problem))
            }
            None => Ok(arrays),
        }
    }
}

/// A tensor's batch, and the rows and columns of each matrix.
fn matrices(tensor: &Tensor, transposes: bool) -> Option<(&[usize], [usize; 2])> {
    let (batch, &[rows, columns]) = tensor.shape.split_last_chunk()?;
    Some((batch, if transposes { [columns, rows] } else { [rows, columns] }))
}

impl fmt::Debug for Matmul {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Matmul").field(&self.tensors).finish()
    }
}
