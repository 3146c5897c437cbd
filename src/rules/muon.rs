use bytemuck::{Pod, Zeroable};

use super::definition::{Definition, Moment, Rate, settings};
use crate::{
    Error, Result,
    shader::{layout, wgsl},
    validate::{below_one, non_negative, positive, require},
};

settings! {
    /// Muon, which moves a matrix along its momentum with all the singular values brought near 1
    /// (Jordan et al., 2024). It is for a network's hidden matrices. Give the other tensors a group with
    /// [`AdamW`](crate::AdamW).
    ///
    /// ```text
    /// M = μ·M + (1−μ)·g
    /// U = (1−μ)·g + μ·M, or without Nesterov just M
    /// X = U / max(‖U‖, eps)
    /// ns_steps times:  A = X·Xᵀ;  X = a·X + (b·A + c·A²)·X
    /// p = p·(1 − lr·weight_decay) − lr·r·X
    /// ```
    ///
    /// ```
    /// use wgfuse::{AdamW, Engine, Muon, Optimizer, Params};
    ///
    /// let params = Params::builder().add("w", [64, 32]).add("b", [64]).build(&Engine::auto()?)?;
    /// let both = Optimizer::builder(AdamW::new(1e-3)).group("hidden", ["w"], Muon::new(0.02));
    /// both.clip_norm(1.0).build(&params)?;
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    Muon {
        /// The share of a weight that each step removes, per unit of learning rate.
        weight_decay: f64 = 0.1,
        /// The moment's decay rate, μ.
        momentum: f64 = 0.95,
        /// Whether `U` looks a step ahead.
        nesterov: bool = true,
        /// `a`, `b` and `c`.
        ns_coefficients: NsCoefficients = NsCoefficients::USUAL,
        /// The least that `U` is divided by.
        eps: f64 = 1e-7,
        /// The steps of the Newton–Schulz iteration, from 1 to 99.
        ns_steps: u32 = 5,
        /// How `r` follows from a matrix's shape.
        adjust_lr_fn: AdjustLr = AdjustLr::Original,
        /// How to take a tensor of more than two dimensions, which is otherwise an error.
        higher_rank: Option<HigherRank> = None,
    }
}

/// [`Muon`]'s factor `r` on the learning rate, for a matrix of R rows and C columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum AdjustLr {
    /// `√max(1, R/C)`.
    Original,
    /// `0.2·√max(R, C)`, under which a rate that suits AdamW will do.
    MatchRmsAdamw,
    /// `√(R/C)`.
    SpectralUnclamped,
}

impl AdjustLr {
    pub(crate) fn factor(self, rows: usize, columns: usize) -> f64 {
        let (rows, columns) = (rows as f64, columns as f64);
        match self {
            Self::Original => libm::sqrt((rows / columns).max(1.0)),
            Self::MatchRmsAdamw => 0.2 * libm::sqrt(rows.max(columns)),
            Self::SpectralUnclamped => libm::sqrt(rows / columns),
        }
    }
}

/// The matrices that [`Muon`] sees in a tensor of more than two dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum HigherRank {
    /// One, with a row for each first index, as for a convolution's weight.
    Flatten,
    /// A batch over its last two axes, as for stacked experts.
    Batch,
}

type Triple = (f64, f64, f64);

/// The coefficients of [`Muon`]'s iteration. It converts from one triple for all the steps, or from a
/// slice of up to 16 that has one for each.
///
/// ```
/// use wgfuse::Muon;
///
/// let cubic = Muon::new(0.02).ns_coefficients((1.5, -0.5, 0.0).into());
/// let each = [(4.0, -6.0, 2.5), (2.0, -1.5, 0.5)][..].try_into()?;
/// let scheduled = Muon::new(0.02).ns_steps(2).ns_coefficients(each);
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(try_from = "Stored", into = "Stored"))]
pub struct NsCoefficients {
    triples: [Triple; Self::MOST],
    /// `None` if the first serves every step.
    listed: Option<usize>,
}

impl NsCoefficients {
    const MOST: usize = 16;

    /// (3.4445, −4.775, 2.0315).
    pub const USUAL: Self = Self { triples: [(3.4445, -4.775, 2.0315); Self::MOST], listed: None };

    /// The one triple, or those of all the steps.
    pub fn triples(&self) -> &[(f64, f64, f64)] {
        &self.triples[..self.listed.unwrap_or(1)]
    }
}

impl From<Triple> for NsCoefficients {
    fn from(triple: Triple) -> Self {
        Self { triples: [triple; Self::MOST], listed: None }
    }
}

impl TryFrom<&[Triple]> for NsCoefficients {
    type Error = Error;

    fn try_from(each: &[Triple]) -> Result<Self> {
        let (len, mut triples) = (each.len(), [Triple::default(); Self::MOST]);
        let refuse =
            || Error::setting("ns_coefficients", format!("may list 16 triples, not {len}"));
        triples.get_mut(..len).ok_or_else(refuse)?.copy_from_slice(each);
        Ok(Self { triples, listed: Some(len) })
    }
}

impl std::fmt::Debug for NsCoefficients {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.triples().fmt(f)
    }
}

#[cfg(feature = "io")]
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(untagged, expecting = "ns_coefficients must be three numbers, or a list of such triples")]
enum Stored {
    One(Triple),
    Each(Vec<Triple>),
}

#[cfg(feature = "io")]
impl From<NsCoefficients> for Stored {
    fn from(all: NsCoefficients) -> Self {
        if all.listed.is_some() {
            Self::Each(all.triples().into())
        } else {
            Self::One(all.triples[0])
        }
    }
}

#[cfg(feature = "io")]
impl TryFrom<Stored> for NsCoefficients {
    type Error = Error;

    fn try_from(stored: Stored) -> Result<Self> {
        match stored {
            Stored::One(triple) => Ok(triple.into()),
            Stored::Each(each) => each[..].try_into(),
        }
    }
}

layout! {
    #[derive(Pod, Zeroable)]
    pub(crate) struct MuonCoefficients {
        momentum: f32,
        one_minus_momentum: f32,
        /// The shares of the new moment and of the gradient in `U`.
        ahead: f32,
        one_minus_ahead: f32,
        /// `lr·weight_decay`.
        decay: f32,
    }
}

impl Muon {
    /// The coefficients of each step of the iteration.
    pub(crate) fn triples(&self) -> impl Iterator<Item = [f32; 3]> {
        let all = self.ns_coefficients.triples().iter().cycle().take(self.ns_steps as usize);
        all.map(|&(a, b, c)| [a, b, c].map(|it| it as f32))
    }

    /// With only the settings that say how a direction is found from `U`.
    pub(crate) fn iteration(self) -> Self {
        Self { lr: 0.0, maximize: false, weight_decay: 0.0, momentum: 0.0, nesterov: false, ..self }
    }
}

impl Definition for Muon {
    type Coefficients = MuonCoefficients;
    const WGSL: &str = wgsl!("step/rules/muon");
    const MOMENTS: &[Moment<Self>] = &[Moment::signed("momentum_buffer")];

    fn validate(&self) -> Result<()> {
        let (steps, coefficients) = (self.ns_steps, &self.ns_coefficients);
        below_one("momentum", self.momentum)?;
        non_negative("weight_decay", self.weight_decay)?;
        positive("eps", self.eps)?;
        require("ns_steps", steps.into(), (1..100).contains(&steps), "from 1 to 99")?;
        if let Some(len) = coefficients.listed.filter(|&len| len != steps as usize) {
            let problem = format!("has {len} triples, but ns_steps is {steps}");
            return Err(Error::setting("ns_coefficients", problem));
        }
        for number in coefficients.triples().iter().flat_map(|&(a, b, c)| [a, b, c]) {
            require("ns_coefficients", number, (number as f32).is_finite(), "finite in f32")?;
        }
        let finite = self.coefficients().decay.is_finite();
        require("lr", self.lr, finite, "small enough that lr·weight_decay is finite in f32")
    }

    fn rate(&self) -> Rate {
        Rate { lr: self.lr, ..Rate::default() }
    }

    fn coefficients(&self) -> MuonCoefficients {
        let ahead = if self.nesterov { self.momentum } else { 1.0 };
        MuonCoefficients {
            momentum: self.momentum as f32,
            one_minus_momentum: (1.0 - self.momentum) as f32,
            ahead: ahead as f32,
            one_minus_ahead: (1.0 - ahead) as f32,
            decay: (self.lr * self.weight_decay) as f32,
        }
    }

    fn examples() -> Vec<(&'static str, Self)> {
        let batched =
            Self::new(0.01).nesterov(false).ns_steps(3).adjust_lr_fn(AdjustLr::MatchRmsAdamw);
        vec![
            ("muon", Self::new(0.01).higher_rank(Some(HigherRank::Flatten))),
            ("muon, a batch", batched.higher_rank(Some(HigherRank::Batch))),
        ]
    }
}
