//! Searches against the reference's.

use std::collections::HashSet;

use super::{Outcome, Random};
use crate::{
    Dictionary, Engine, Filter, Matrix, Metric, Precision, Rank, Result, Routing, Scorer,
    Shortlists, backend::FEW_ROWS,
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Search {
    /// B, K, P and s.
    sizes: [usize; 4],
    rank: Rank,
    data: Data,
    precision: Precision,
    /// If given, it allows one atom in so many, and has a threshold for each.
    filter: Option<usize>,
    /// A search with a tile of its own is screened however small it is.
    tile: Option<(usize, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Data {
    Normal,
    /// Small whole numbers, which tie often and which every device must get exactly.
    Integers,
    /// The same with a bias, a mask, and some NaN.
    Obstacles,
    Cosine,
    /// So many copies of each atom that a screen for many rows must hand the rows back.
    Duplicates,
}

pub(super) fn all() -> Vec<(&'static str, Search)> {
    let search = |sizes, rank, data| Search {
        sizes,
        rank,
        data,
        precision: Precision::F32,
        filter: None,
        tile: None,
    };
    let screened =
        |sizes, rank| Search { tile: Some((64, 1500)), ..search(sizes, rank, Data::Normal) };
    let halves = |precision, sizes, rank, data| Search { precision, ..search(sizes, rank, data) };
    let filtered = |one_in, sizes| Search {
        filter: Some(one_in),
        ..search(sizes, Rank::Value, Data::Obstacles)
    };
    vec![
        ("search", search([70, 2500, 96, 16], Rank::Magnitude, Data::Normal)),
        ("search, odd width", search([19, 1025, 67, 5], Rank::Value, Data::Normal)),
        ("search, one row", search([1, 20_000, 64, 10], Rank::Value, Data::Normal)),
        ("search, ties", search([33, 8193, 3, 257], Rank::Magnitude, Data::Integers)),
        ("search, long shortlist", search([2, 17_000, 4, 17_000], Rank::Value, Data::Integers)),
        ("search, widest rows", search([9, 5, 32_768, 2], Rank::Value, Data::Integers)),
        ("search, bias, mask and NaN", search([20, 3000, 32, 13], Rank::Value, Data::Obstacles)),
        ("search, cosine", search([12, 1500, 48, 8], Rank::Value, Data::Cosine)),
        (
            "search, cosine in f16",
            halves(Precision::F16, [3, 1500, 50, 8], Rank::Value, Data::Cosine),
        ),
        (
            "search, distance in bf16",
            halves(Precision::Bf16, [40, 1100, 21, 9], Rank::Distance, Data::Integers),
        ),
        ("search, thresholds", filtered(1, [20, 1200, 24, 40])),
        ("search, strict filter", filtered(9, [4, 3000, 24, 40])),
        ("screen, few rows", screened([3, 4000, 72, 10], Rank::Magnitude)),
        ("screen, many rows", screened([40, 2000, 72, 10], Rank::Value)),
        (
            "screen, duplicates",
            Search { data: Data::Duplicates, ..screened([12, 2000, 72, 5], Rank::Value) },
        ),
        (
            "screen, distance",
            Search { data: Data::Integers, ..screened([12, 2000, 72, 5], Rank::Distance) },
        ),
    ]
}

struct Inputs {
    rows: Vec<f32>,
    atoms: Vec<f32>,
    bias_and_mask: Option<(Vec<f32>, Vec<bool>)>,
}

impl Search {
    pub async fn run(&self, engine: &Engine) -> Result<Outcome> {
        let ([.., atoms, _, top], inputs) = (self.sizes, self.inputs());
        let exact =
            !engine.backend().is_device() || matches!(self.data, Data::Integers | Data::Obstacles);
        let got = self.search(engine, &inputs, top, true).await?;
        let want = self
            .search(&Engine::reference(), &inputs, if exact { top } else { atoms }, false)
            .await?;

        let mut outcome = Outcome::default();
        outcome.require(got.route().backend == engine.backend(), || {
            format!("it ran on {}", got.route())
        });
        if self.tile.is_some() {
            outcome.note = Some(describe_screen(engine, &got));
        }
        // WGSL may round a rescored score differently, which the bound below allows for.
        if self.tile.is_some() && !(engine.has_packed_screen() && got.rows() > FEW_ROWS) {
            let plain = self.search(engine, &inputs, top, false).await?;
            let is_same = (got.atoms(), got.scores()) == (plain.atoms(), plain.scores());
            outcome.require(is_same, || "the screen changed a shortlist".into());
        }
        for row in 0..got.rows() {
            if exact {
                let differs = got.row(row).zip(want.row(row)).find(|(got, want)| got != want);
                outcome.require(got.get(row) == want.get(row), || match differs {
                    Some((got, want)) => format!("row {row} has {got:?} where {want:?} belongs"),
                    None => format!("row {row} has {} atoms", got.row(row).len()),
                });
            } else {
                self.compare_row(&mut outcome, &inputs, row, [&got, &want]);
            }
        }
        Ok(outcome)
    }

    /// Holds a row to the bound of `docs/accuracy.md`, given the reference's ranking of all atoms.
    fn compare_row(
        &self,
        outcome: &mut Outcome,
        inputs: &Inputs,
        row: usize,
        [got, all]: [&Shortlists; 2],
    ) {
        let [.., width, top] = self.sizes;
        let length =
            |vector: &[f32]| vector.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
        let longest = inputs.atoms.chunks(width).map(length).fold(0.0, f64::max);
        let (roundings, size) = match self.data {
            Data::Cosine => (2 * width + 16, 1.0),
            _ => (width + 2, length(&inputs.rows[row * width..][..width]) * longest),
        };
        let bound = roundings as f64 * f64::from(f32::EPSILON) * size;
        let merit = |score: f32| if self.rank == Rank::Magnitude { score.abs() } else { score };

        let distinct: HashSet<_> = got.row(row).map(|(atom, _)| atom).collect();
        outcome.require(distinct.len() == top, || {
            format!("row {row} has {} distinct atoms", distinct.len())
        });
        for (place, ((atom, score), (_, rightful))) in got.row(row).zip(all.row(row)).enumerate() {
            let own =
                all.row(row).find(|&(other, _)| other == atom).map_or(f32::NAN, |(_, own)| own);
            outcome.compare(score, own, bound, || format!("row {row}'s score for atom {atom}"));
            outcome.compare(merit(score), merit(rightful), bound, || {
                format!("row {row}'s place {place}")
            });
        }
    }

    fn inputs(&self) -> Inputs {
        let ([rows, atoms, width, _], mut random) = (self.sizes, Random::new(2));
        let mut draw = |len| match self.data {
            Data::Normal | Data::Cosine | Data::Duplicates => random.normal(len),
            Data::Integers | Data::Obstacles => random.integers(len, 4),
        };
        let mut inputs =
            Inputs { rows: draw(rows * width), atoms: draw(atoms * width), bias_and_mask: None };
        if self.data == Data::Duplicates {
            inputs.atoms = inputs.atoms[..atoms / 200 * width].repeat(200);
        }
        if self.data == Data::Obstacles {
            inputs.bias_and_mask =
                Some((draw(atoms), (0..atoms).map(|atom| atom % 3 == 0).collect()));
            inputs.atoms.iter_mut().step_by(997).for_each(|x| *x = f32::NAN);
            inputs.rows[width] = f32::NAN;
        }
        inputs
    }

    async fn search(
        &self,
        engine: &Engine,
        inputs: &Inputs,
        top: usize,
        screen: bool,
    ) -> Result<Shortlists> {
        let width = self.sizes[2];
        let routing = if engine.backend().is_device() { Routing::Required } else { Routing::Off };
        let mut builder = Dictionary::builder(Matrix::new(&inputs.atoms, width)?).routing(routing);
        if let Some((bias, mask)) = &inputs.bias_and_mask {
            builder = builder.bias(bias).mask(mask);
        }
        let metric = match (self.rank, self.data) {
            (Rank::Distance, _) => Metric::Distance,
            (_, Data::Cosine) => Metric::Cosine,
            _ => Metric::Dot,
        };
        let dictionary =
            builder.metric(metric).precision(self.precision).screen(screen).build(engine)?;
        let numbers = 0..self.sizes[1] as u32;
        let allowed = Vec::from_iter(numbers.clone().step_by(self.filter.unwrap_or(1)));
        let thresholds = Vec::from_iter(numbers.map(|atom| (50 + atom % 20) as f32));
        let dictionary = dictionary.filtered(match self.filter {
            Some(_) => Filter::new().allow(&allowed).thresholds(&thresholds),
            None => Filter::new(),
        })?;
        let scorer = Scorer::new(self.rank, top);
        self.tile
            .map_or(scorer, |(rows, atoms)| scorer.tile(rows, atoms))
            .search_async(&dictionary, Matrix::new(&inputs.rows, width)?)
            .await
    }
}

fn describe_screen(engine: &Engine, found: &Shortlists) -> String {
    match (found.statistics().certified_rows, engine.as_backend().screen_fault()) {
        (0, Some(cause)) => format!("the tensor cores are not used, since {cause}"),
        (0, None) if found.statistics().rescored_atoms == 0 => {
            "this engine has no screen for it".into()
        }
        (certified, _) => format!("{certified} of {} rows certified", found.rows()),
    }
}
