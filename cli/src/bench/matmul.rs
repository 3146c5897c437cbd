use clap::Args;
use serde_json::json;
use wgfuse::{Engine, Tensor, check::Random};

use super::{Clock, Measurement, random_values};
use crate::{options::up_to, output::Outcome};

#[derive(Args)]
pub struct Matmul {
    /// The rows of the result
    #[arg(long, value_name = "M", value_parser = up_to(u32::MAX.into()))]
    rows: usize,
    /// Its columns
    #[arg(long, value_name = "N", value_parser = up_to(u32::MAX.into()))]
    columns: usize,
    /// The terms in each sum
    #[arg(long, value_name = "K", value_parser = up_to(u32::MAX.into()))]
    terms: usize,
    /// The matrices in a batch
    #[arg(long, value_name = "B", default_value_t = 1, value_parser = up_to(u32::MAX.into()))]
    batch: usize,
    /// Take the transpose of the first factor
    #[arg(long)]
    transpose_a: bool,
    /// Take the transpose of the second
    #[arg(long)]
    transpose_b: bool,
}

impl Matmul {
    pub(super) fn measure(&self, engine: &Engine, clock: Clock) -> Outcome<Measurement> {
        let Self { rows: m, columns: n, terms: k, batch, transpose_a, transpose_b } = *self;
        let names = [("A", transpose_a), ("B", transpose_b)]
            .map(|(name, transposes)| if transposes { format!("{name}ᵀ") } else { name.into() });
        let title = format!("matmul {}, {batch} of {m}×{n}×{k}", names.join("·"));
        let shapes = [
            if transpose_a { [k, m] } else { [m, k] },
            if transpose_b { [n, k] } else { [k, n] },
            [m, n],
        ];
        let bytes = shapes.map(|[rows, width]| 4 * batch as u128 * rows as u128 * width as u128);
        engine.require_room(&title, bytes.into_iter().fold(0, u128::max), bytes.iter().sum())?;
        let mut random = Random::new(0);
        let [a, b, c] = shapes.map(|[rows, width]| {
            let tensor = Tensor::zeros(engine, "a matrix", [batch, rows, width])?;
            tensor.write(&random_values(&mut random, batch * rows, width)?)?;
            Outcome::Ok(tensor)
        });
        let builder = wgfuse::Matmul::builder(&a?, &b?, &c?);
        let mut matmul = builder.transpose_a(transpose_a).transpose_b(transpose_b).build()?;
        let timing = clock.time(engine, || Ok(matmul.run().and_then(|()| engine.wait())?))?;
        let flops = 2.0 * [batch, m, n, k].map(|len| len as f64).iter().product::<f64>();
        let gflops = flops / timing.median_ms / 1e6;
        Ok(Measurement {
            title,
            timing,
            rate: format!("{gflops:.1} GFLOP/s"),
            fields: json!({
                "workload": "matmul", "rows": m, "columns": n, "terms": k, "batch": batch,
                "gflops": gflops,
            }),
        })
    }
}
