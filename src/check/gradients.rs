//! Checks a backward pass against finite differences of its loss.

use std::ops::Range;

use super::{Outcome, Random};
use crate::{
    Error, Params, Precision, Result, Tensor, memory::Shape, sort::sort_by, validate::positive,
};

/// How far weights are moved, for those of about 1 or less. A long step may cross a kink, as of a ReLU,
/// and a short one is lost in the loss's rounding. So each is tried until one agrees.
const STEPS: [f32; 5] = [1e-3, 1e-2, 1e-4, 1e-1, 1e-5];

/// The directions in which all of a tensor's weights are moved at once.
const DIRECTIONS: usize = 2;
/// A gradient may be 0 but for rounding. So none counts as less than this share of the model's largest.
const FLOOR: f64 = 1e-3;

/// Compares the gradients that your backward pass writes with finite differences of your loss.
///
/// For each tensor it moves a few single weights, half of them those with the largest gradients. Then it
/// moves all the weights at once in random directions, which finds a fault anywhere that is large beside
/// the whole. It does not refresh [half copies](crate::Optimizer::refresh_half_copies).
///
/// ```
/// use wgfuse::{Engine, Params, check::Gradients};
///
/// let params = Params::builder().add("w", [3]).build(&Engine::auto()?)?;
/// let (w, gradient) = (params.weights("w")?, params.gradient("w")?);
/// w.write(&[1.0, -2.0, 0.5])?;
///
/// let outcome = Gradients::of(&params).run(|| {
///     // Run your forward and backward passes here, on a batch that never changes.
///     let w = w.read().wait()?;
///     gradient.write(&Vec::from_iter(w.iter().map(|w| 2.0 * w)))?;
///     Ok::<_, wgfuse::Error>(w.iter().map(|&w| f64::from(w * w)).sum())
/// })?;
/// assert!(outcome.passed(), "{outcome}");
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Gradients {
    /// Each one's weights and gradient.
    tensors: Vec<[Tensor; 2]>,
    excluded: Vec<String>,
    loss_scale: f64,
    tolerance: f64,
    samples: usize,
}

/// A way to move some of a tensor's weights.
struct Direction {
    /// The weight, if only one moves.
    only: Option<usize>,
    rows: Range<usize>,
    /// How far each number in those rows goes, for a step of 1.
    moves: Vec<f32>,
}

/// The loss's slope in one direction.
#[derive(Clone, Copy)]
struct Slope {
    /// By the gradient, and by a finite difference.
    given: f64,
    found: f64,
    /// The least that could have been found in a loss of f32's precision.
    resolution: f64,
}

impl Slope {
    fn error(self) -> f64 {
        (self.given - self.found).abs()
    }
}

impl Gradients {
    /// Checks all of a model's tensors.
    pub fn of(params: &Params) -> Self {
        let tensors = params.handles().collect();
        Self { tensors, excluded: Vec::new(), loss_scale: 1.0, tolerance: 0.01, samples: 6 }
    }

    /// Leaves out tensors that the backward pass gives no gradient.
    pub fn except(mut self, tensors: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.excluded.extend(tensors.into_iter().map(|name| name.as_ref().into()));
        self
    }

    /// What the backward pass multiplies its gradients by, but not the loss that it returns. Default: 1.
    pub fn loss_scale(self, loss_scale: f64) -> Self {
        Self { loss_scale, ..self }
    }

    /// The difference allowed, as a share of a tensor's largest gradient, or of their norm where all
    /// its weights move. Default: 0.01.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// How many of each tensor's weights are moved alone. Each takes 2 to 10 passes. Default: 6.
    pub fn samples(self, samples: usize) -> Self {
        Self { samples, ..self }
    }

    /// Calls `pass` many times. That runs the forward and backward passes, and returns the loss, which it
    /// had best sum in f64. The gradients are cleared before each call and at the end, and the weights are
    /// left as they were.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`]; [`Error::Tensor`] for weights that are not f32; [`Error::Setting`];
    /// whatever `pass` returns. A wrong gradient is an [`Outcome`] that has not passed.
    #[cfg(not(target_family = "wasm"))]
    pub fn run<E: From<Error>>(
        &self,
        mut pass: impl FnMut() -> Result<f64, E>,
    ) -> Result<Outcome, E> {
        pollster::block_on(self.run_async(async || pass()))
    }

    /// As `run`, yielding while a device works.
    ///
    /// # Errors
    /// As `run`.
    pub async fn run_async<E: From<Error>>(
        &self,
        mut pass: impl AsyncFnMut() -> Result<f64, E>,
    ) -> Result<Outcome, E> {
        let (checked, mut outcome) = (self.checked()?, Outcome::default());
        self.clear()?;
        let loss = pass().await?;
        let mut all = Vec::new();
        for [weights, gradient] in checked {
            let scaled = gradient.read().await?.into_iter();
            all.push((weights, Vec::from_iter(scaled.map(|g| f64::from(g) / self.loss_scale))));
        }
        self.clear()?;
        outcome.require(loss.is_finite(), || format!("the loss is {loss}"));
        let floor = FLOOR * largest(all.iter().flat_map(|(_, gradient)| gradient));
        outcome.require(floor > 0.0, || "every gradient is 0".into());

        let mut pass = async || {
            let loss = pass().await;
            self.clear().map_err(E::from).and(loss)
        };
        for (weights, gradient) in all {
            if let Some(at) = gradient.iter().position(|g| !g.is_finite()) {
                let problem = || format!("the gradient of {:?}[{at}] is not finite", weights.name);
                outcome.require(false, problem);
            }
            if outcome.passed() {
                self.compare(weights, (&gradient, floor), &mut pass, &mut outcome).await?;
            }
        }
        Ok(outcome)
    }

    fn checked(&self) -> Result<Vec<&[Tensor; 2]>> {
        positive("loss_scale", self.loss_scale)?;
        positive("tolerance", self.tolerance)?;
        let is_known = |name: &&String| self.tensors.iter().any(|[it, _]| it.name == **name);
        if let Some(name) = self.excluded.iter().find(|name| !is_known(name)) {
            return Err(Error::UnknownTensor(name.clone()));
        }
        let checked = self.tensors.iter().filter(|[it, _]| !self.excluded.contains(&it.name));
        let in_f32 = |tensor: &[Tensor; 2]| {
            tensor[0].in_precision_on(&tensor[0].engine, Precision::F32).map(drop)
        };
        checked.map(|tensor| in_f32(tensor).map(|()| tensor)).collect()
    }

    fn clear(&self) -> Result<()> {
        self.tensors.iter().try_for_each(|[_, gradient]| gradient.clear())
    }

    async fn compare<E: From<Error>>(
        &self,
        tensor: &Tensor,
        (gradient, floor): (&[f64], f64),
        pass: &mut impl AsyncFnMut() -> Result<f64, E>,
        outcome: &mut Outcome,
    ) -> Result<(), E> {
        let weights = tensor.read().await?;
        let size = (weights.iter().map(|w| w * w).sum::<f32>() / weights.len() as f32).sqrt();
        let norm = gradient.iter().map(|g| g * g).sum::<f64>().sqrt();
        for direction in self.directions(Shape::of(&tensor.shape), gradient) {
            let scale = if direction.only.is_some() { largest(gradient) } else { norm };
            let (bound, mut closest) = (self.tolerance * scale.max(floor), None::<Slope>);
            for step in STEPS.map(|step| step * size.max(1.0)) {
                let slope = direction.slope(tensor, (&weights, gradient), step, pass).await?;
                // A step may be too short to show the slope that an earlier one found.
                let is_blind =
                    |earlier: Slope| slope.found == 0.0 && 4.0 * slope.resolution > earlier.error();
                if closest.is_none_or(|it| {
                    it.error().is_nan() || slope.error() < it.error() && !is_blind(it)
                }) {
                    closest = Some(slope);
                }
                if closest.is_some_and(|it| it.error() <= bound) {
                    break;
                }
            }
            let slope @ Slope { given, found, .. } = closest.expect("there are steps");
            outcome.worst = outcome.worst.max(slope.error() / bound);
            outcome.require(slope.error() <= bound, || {
                let place = direction.only.map_or(" in a random direction".into(), |at| format!("[{at}]"));
                let name = &tensor.name;
                format!("the gradient of {name:?}{place} is {given:.4e}, but the loss changes by {found:.4e}")
            });
            if !outcome.passed() {
                break;
            }
        }
        Ok(())
    }

    fn directions(&self, Shape { rows, width }: Shape, gradient: &[f64]) -> Vec<Direction> {
        let (len, mut random) = (gradient.len(), Random::new(0));
        let (mut chosen, keys) = (Vec::from_iter(0..len), random.normal(len));
        let samples = self.samples.min(len);
        sort_by(&mut chosen, |&a, &b| gradient[b].abs().total_cmp(&gradient[a].abs()));
        sort_by(&mut chosen[samples.div_ceil(2)..], |&a, &b| keys[a].total_cmp(&keys[b]));
        let alone = chosen[..samples].iter().map(|&at| Direction {
            only: Some(at),
            rows: at / width..at / width + 1,
            moves: (0..width).map(|column| f32::from(column == at % width)).collect(),
        });
        let together = |_| Direction { only: None, rows: 0..rows, moves: random.normal(len) };
        alone.chain((0..DIRECTIONS.min(len)).map(together)).collect()
    }
}

impl Direction {
    /// Takes a step each way from all of a tensor's `weights`, and puts them back.
    async fn slope<E: From<Error>>(
        &self,
        tensor: &Tensor,
        (weights, gradient): (&[f32], &[f64]),
        step: f32,
        pass: &mut impl AsyncFnMut() -> Result<f64, E>,
    ) -> Result<Slope, E> {
        let first = self.rows.start * Shape::of(&tensor.shape).width;
        let weights = &weights[first..][..self.moves.len()];
        let [up, down] = [step, -step].map(|step| {
            Vec::from_iter(weights.iter().zip(&self.moves).map(|(w, far)| w + step * far))
        });
        let mut losses = [0.0; 2];
        for (loss, moved) in losses.iter_mut().zip([&up, &down]) {
            tensor.write_rows(self.rows.clone(), moved)?;
            let result = pass().await;
            tensor.write_rows(self.rows.clone(), weights)?;
            *loss = result?;
        }
        let moved = up.iter().zip(&down).map(|(&up, &down)| f64::from(up) - f64::from(down));
        let expected = moved.zip(&gradient[first..]).map(|(moved, g)| moved * g).sum();
        let changes = [expected, losses[0] - losses[1], f64::from(f32::EPSILON) * losses[0].abs()];
        let [given, found, resolution] = changes.map(|change| change / f64::from(2.0 * step));
        Ok(Slope { given, found, resolution })
    }
}

fn largest<'a>(gradient: impl IntoIterator<Item = &'a f64>) -> f64 {
    gradient.into_iter().fold(0.0, |largest, g| g.abs().max(largest))
}
