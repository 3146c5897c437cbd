//! Steps in which only some rows of a tensor take part.

use crate::{
    Engine, Error, Result, Tensor,
    backend::{Array, Selection, Subset},
    memory::Shape,
    plan::step::Lookup,
    rules::{Family, Rule},
};

/// The rows that take part in one [`Optimizer::step_rows`](crate::Optimizer::step_rows). A tensor has a
/// row for each first index, and one that is not named here is stepped whole.
///
/// An idle row's weights, moments, half copy and gradient are left alone, and it adds nothing to the
/// norm. Its average still moves towards its weights.
///
/// The step count stays the tensor's, so Adam with
/// [`eps_hat`](crate::Adam::eps_hat) is PyTorch's `SparseAdam`. LAMB and Muon take no active rows.
///
/// ```
/// use wgfuse::{ActiveRows, Engine, Optimizer, Params, Sgd};
///
/// let mut params = Params::builder().add("table", [3, 2]).build(&Engine::auto()?)?;
/// let mut sgd = Optimizer::builder(Sgd::new(1.0)).build(&params)?;
/// let (tokens, gradient) = ([2, 0, 2], [1.0, 1.0, 2.0, 2.0, 4.0, 4.0]);
/// sgd.step_rows(&mut params, &ActiveRows::new().indices("table", &tokens, &gradient))?;
/// assert_eq!(params.weights("table")?.read().wait()?, [-2.0, -2.0, 0.0, 0.0, -5.0, -5.0]);
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ActiveRows<'a> {
    pub(super) tensors: Vec<(String, Option<Choice<'a>>)>,
}

/// One tensor's rows, as the caller gave them.
#[derive(Clone, Debug)]
pub(super) enum Choice<'a> {
    Mask(Tensor),
    WithGradient,
    Indices(&'a [u32], &'a [f32]),
}

impl<'a> ActiveRows<'a> {
    /// All rows of all tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Steps the rows of `tensors` whose entries in `mask` are not 0. It has one 32-bit entry for each
    /// row, which a shader may write as `f32` or as `u32`; the highest bit is ignored, as in −0. It is
    /// read where it lies, when the step runs.
    pub fn mask(self, tensors: impl IntoIterator<Item = impl AsRef<str>>, mask: &Tensor) -> Self {
        self.choose(tensors, Some(Choice::Mask(mask.clone())))
    }

    /// Steps the rows of `tensors` in which any of the gradient is not 0, so that a backward pass need
    /// write no mask. Finding them reads the whole gradient once more, when the step runs.
    pub fn with_gradient(self, tensors: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.choose(tensors, Some(Choice::WithGradient))
    }

    /// Steps these rows of `tensor`, in any order. `gradient` has a row for each of them, and those of
    /// a row that repeats are summed. The tensor's own gradient is neither read nor cleared.
    pub fn indices(mut self, tensor: &str, rows: &'a [u32], gradient: &'a [f32]) -> Self {
        self.tensors.push((tensor.into(), Some(Choice::Indices(rows, gradient))));
        self
    }

    /// Leaves out tensors that have no gradient, as [`step_except`](crate::Optimizer::step_except) does.
    /// Unlike those with no active row, they do not count the step.
    pub fn except(self, tensors: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.choose(tensors, None)
    }

    fn choose(
        mut self,
        tensors: impl IntoIterator<Item = impl AsRef<str>>,
        choice: Option<Choice<'a>>,
    ) -> Self {
        self.tensors.extend(tensors.into_iter().map(|name| (name.as_ref().into(), choice.clone())));
        self
    }
}

/// A tensor whose rows are being chosen.
pub(super) struct Chosen<'a> {
    pub index: usize,
    pub name: &'a str,
    pub shape: &'a [usize],
    /// `None` if it comes with indices.
    pub gradient: Option<&'a Array>,
    /// `None` if it is frozen.
    pub rule: Option<Rule>,
}

impl<'a> Choice<'a> {
    /// Checks it, and adds it to `subset`.
    pub fn add_to(
        &self,
        subset: &mut Subset<'a>,
        engine: &Engine,
        tensor: Chosen<'_>,
    ) -> Result<()> {
        let Chosen { index, name, .. } = tensor;
        if let Some(rule) = tensor.rule.filter(|rule| rule.family().needs_whole_tensors()) {
            let rule = if rule.family() == Family::Lamb { "LAMB" } else { "Muon" };
            let problem =
                format!("cannot have active rows under {rule}, which needs a whole tensor");
            return Err(Error::tensor(name, problem));
        }
        let shape = rows_of(name, tensor.shape)?;
        let selection = match *self {
            Self::Mask(ref mask) => Selection::Mask(mask_of(engine, name, shape, mask)?),
            Self::WithGradient => {
                Selection::Nonzero(tensor.gradient.expect("it has no indices").clone())
            }
            Self::Indices(rows, gradient) => {
                require_row(name, shape, rows.iter().max().map(|&row| row as usize))?;
                let (given, count) = (gradient.len(), rows.len());
                if Some(given) != count.checked_mul(shape.width) || count > Shape::MAX_EXTENT {
                    let problem = format!(
                        "has {count} active rows of {}, but their gradient {given} elements",
                        shape.width
                    );
                    return Err(Error::tensor(name, problem));
                }
                Selection::Lookup(Lookup::new(rows, gradient, shape.width))
            }
        };
        if tensor.rule.is_none() || shape.len() == 0 {
            return Ok(());
        }
        let is_same = |other: &Selection<'_>| matches!((other, &selection), (Selection::Mask(a), Selection::Mask(b)) if a == b);
        match subset.selections.iter_mut().find(|(other, _)| is_same(other)) {
            Some((_, served)) => served.push(index),
            None => subset.selections.push((selection, vec![index])),
        }
        Ok(())
    }
}

/// The shape of a tensor whose rows are to be told apart.
pub(super) fn rows_of(tensor: &str, shape: &[usize]) -> Result<Shape> {
    match Shape::of(shape) {
        _ if shape.is_empty() => Err(Error::tensor(tensor, "is a scalar, which has no rows")),
        Shape { rows, width } if rows.max(width) > Shape::MAX_EXTENT => {
            Err(Error::tensor(tensor, "has over 2³⁰ rows or columns, too many to choose rows from"))
        }
        shape => Ok(shape),
    }
}

pub(super) fn require_row(
    tensor: &str,
    Shape { rows, .. }: Shape,
    row: Option<usize>,
) -> Result<()> {
    match row {
        Some(row) if row >= rows => {
            Err(Error::tensor(tensor, format!("has {rows} rows, so no row {row}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn mask_of(engine: &Engine, tensor: &str, shape: Shape, mask: &Tensor) -> Result<Array> {
    if Shape::of(mask.shape()) != (Shape { rows: shape.rows, width: 1 }) {
        let problem = format!("has {} rows, but its mask has shape {:?}", shape.rows, mask.shape());
        return Err(Error::tensor(tensor, problem));
    }
    mask.on(engine).cloned()
}
