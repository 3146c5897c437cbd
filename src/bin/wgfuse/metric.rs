//! `--cosine` and `--by`, which between them name a metric and a rank.

use clap::{Args, ValueEnum};
use wgfuse::{Metric, Rank};

use crate::output::{Failure, Outcome};

#[derive(Args)]
pub struct Scoring {
    /// What makes a score better [default: value, or distance for a dictionary saved with it]
    #[arg(long)]
    by: Option<By>,
    /// Scale rows and atoms to unit length first
    #[arg(long)]
    cosine: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum By {
    /// The larger absolute value
    Magnitude,
    /// The larger signed value
    Value,
    /// The nearer atom; scores are squared distances
    Distance,
}

impl Scoring {
    /// That of a new dictionary.
    pub fn metric(&self) -> Outcome<Metric> {
        match (self.cosine, self.by == Some(By::Distance)) {
            (false, false) => Ok(Metric::Dot),
            (true, false) => Ok(Metric::Cosine),
            (false, true) => Ok(Metric::Distance),
            (true, true) => Err(Failure::Message("--cosine conflicts with --by distance".into())),
        }
    }

    /// For a dictionary of this metric, unless the flags ask for another.
    pub fn rank(&self, metric: Metric) -> Outcome<Rank> {
        let flag = match (self.by, metric) {
            _ if self.cosine && metric != Metric::Cosine => "--cosine",
            (None | Some(By::Distance), Metric::Distance) => return Ok(Rank::Distance),
            (Some(By::Distance), _) => "--by distance",
            (Some(By::Magnitude), Metric::Distance) => "--by magnitude",
            (Some(By::Value), Metric::Distance) => "--by value",
            (Some(By::Value) | None, _) => return Ok(Rank::Value),
            (Some(By::Magnitude), _) => return Ok(Rank::Magnitude),
        };
        Err(Failure::Message(format!(
            "{flag} conflicts with the dictionary's metric, which is {metric}"
        )))
    }
}
