//! Matrix products of small whole numbers, which have one right answer, against the reference's.

use super::{Outcome, Random};
use crate::{Engine, Matmul, Result, Tensor};

/// The numbers of matrices, rows, columns and terms. It is multiplied in each transposition.
#[derive(Clone, Debug)]
pub(super) struct Matmuls([usize; 4]);

pub(super) const ALL: [(&str, Matmuls); 2] = [
    ("matmul, a ragged batch", Matmuls([2, 67, 133, 21])),
    ("matmul, a long sum", Matmuls([1, 36, 40, 1500])),
];

impl Matmuls {
    pub async fn run(&self, engine: &Engine) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        for (name, transposes) in [
            ("A·B", [false, false]),
            ("A·Bᵀ", [false, true]),
            ("Aᵀ·B", [true, false]),
            ("Aᵀ·Bᵀ", [true, true]),
        ] {
            let got = self.multiply(engine, transposes)?.read().await?;
            let want = self.multiply(&Engine::reference(), transposes)?.read().await?;
            outcome.compare_all(name, &got, &want, 0.0);
        }
        Ok(outcome)
    }

    fn multiply(&self, engine: &Engine, [transposes_a, transposes_b]: [bool; 2]) -> Result<Tensor> {
        let ([matrices, m, n, k], mut random) = (self.0, Random::new(2));
        let mut tensor = |name, [rows, columns]: [usize; 2], transposes| {
            let shape =
                if transposes { [matrices, columns, rows] } else { [matrices, rows, columns] };
            let tensor = Tensor::zeros(engine, name, shape)?;
            tensor.write(&random.integers(tensor.len(), 9)).map(|()| tensor)
        };
        let (a, b) = (tensor("a", [m, k], transposes_a)?, tensor("b", [k, n], transposes_b)?);
        let c = tensor("c", [m, n], false)?;
        let matmul =
            Matmul::builder(&a, &b, &c).transpose_a(transposes_a).transpose_b(transposes_b);
        matmul.alpha(2.0).beta(-1.0).build()?.run().map(|()| c)
    }
}
