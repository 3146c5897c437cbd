//! Checks a backward pass against finite differences of its loss.

use std::ops::Range;

use super::{Outcome, Random};
use crate::{Error, Params, Precision, Result, Tensor, memory::Shape, validate::positive};

/// How far weights are moved, for those of about 1 or less. A long step may cross a kink, as of a ReLU,
/// and a short one is lost in the loss's rounding. So each is tried until one agrees.
const STEPS: [f32; 5] = [1e-3, 1e-2, 1e-4, 1e-1, 1e-5];

/// Compares the gradients that your backward pass writes with finite differences of your loss.
///
/// For each tensor it moves a few single weights, half of them those with the largest gradients, and
/// then all the weights at once in a random direction, which finds a fault anywhere that is large beside
/// the whole.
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
    /// For each number in those rows: −1, 0 or 1.
    signs: Vec<f32>,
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
        let has_any = all.iter().flat_map(|(_, gradient)| gradient).any(|&g| g != 0.0);
        outcome.require(has_any, || "every gradient is 0".into());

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
                self.compare(weights, &gradient, &mut pass, &mut outcome).await?;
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
        gradient: &[f64],
        pass: &mut impl AsyncFnMut() -> Result<f64, E>,
        outcome: &mut Outcome,
    ) -> Result<(), E> {
        let (weights, shape) = (tensor.read().await?, Shape::of(&tensor.shape));
        let size =
            (weights.iter().map(|w| w * w).sum::<f32>() / weights.len() as f32).sqrt().max(1.0);
        let largest = gradient.iter().fold(0.0, |largest, g| g.abs().max(largest));
        let norm = gradient.iter().map(|g| g * g).sum::<f64>().sqrt();

        for Direction { only, rows, signs } in self.directions(shape, gradient) {
            let numbers = rows.start * shape.width..rows.end * shape.width;
            let (weights, gradient) = (&weights[numbers.clone()], &gradient[numbers]);
            let bound = self.tolerance * if only.is_some() { largest } else { norm };
            let mut closest: Option<[f64; 3]> = None;
            for step in STEPS.map(|step| step * size) {
                let [up, down] = [step, -step].map(|step| {
                    Vec::from_iter(weights.iter().zip(&signs).map(|(w, sign)| w + step * sign))
                });
                let mut losses = [0.0; 2];
                for (loss, moved) in losses.iter_mut().zip([&up, &down]) {
                    tensor.write_rows(rows.clone(), moved)?;
                    let result = pass().await;
                    tensor.write_rows(rows.clone(), weights)?;
                    *loss = result?;
                }
                let moves =
                    up.iter().zip(&down).map(|(&up, &down)| f64::from(up) - f64::from(down));
                let expected = moves.zip(gradient).map(|(moved, g)| moved * g).sum::<f64>();
                let [given, found] =
                    [expected, losses[0] - losses[1]].map(|it| it / f64::from(2.0 * step));
                let error = (given - found).abs();
                if closest.is_none_or(|[least, ..]| error < least || least.is_nan()) {
                    closest = Some([error, given, found]);
                }
                // With no gradient, a step that is too short to change the loss would prove nothing.
                if error <= bound && largest > 0.0 || error != 0.0 && largest == 0.0 {
                    closest = Some([error, given, found]);
                    break;
                }
            }
            let [error, given, found] = closest.expect("there are steps");
            if error != 0.0 {
                outcome.worst = outcome.worst.max(error / bound);
            }
            outcome.require(error <= bound, || {
                let place = only.map_or(" along a random direction".into(), |at| format!("[{at}]"));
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
        chosen.sort_by(|&a, &b| gradient[b].abs().total_cmp(&gradient[a].abs()));
        chosen[samples.div_ceil(2)..].sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
        let alone = chosen[..samples].iter().map(|&at| Direction {
            only: Some(at),
            rows: at / width..at / width + 1,
            signs: (0..width).map(|column| f32::from(column == at % width)).collect(),
        });
        let signs = random.normal(len).into_iter().map(f32::signum).collect();
        alone.chain((len > 0).then_some(Direction { only: None, rows: 0..rows, signs })).collect()
    }
}
