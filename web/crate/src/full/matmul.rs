use wasm_bindgen::prelude::*;

use crate::{Result, arguments::parse, tensor::Tensor};

#[wasm_bindgen]
pub struct Matmul(wgfuse::Matmul);

#[wasm_bindgen]
impl Matmul {
    #[wasm_bindgen(constructor)]
    pub fn new(
        a: &Tensor,
        b: &Tensor,
        c: &Tensor,
        transposes: &str,
        factors: &str,
    ) -> Result<Matmul> {
        let ((transposes_a, transposes_b), (alpha, beta)): (_, (f64, f64)) =
            (parse(transposes)?, parse(factors)?);
        let builder =
            wgfuse::Matmul::builder(&a.0, &b.0, &c.0).alpha(alpha as f32).beta(beta as f32);
        Ok(Self(builder.transpose_a(transposes_a).transpose_b(transposes_b).build()?))
    }

    pub fn run(&mut self) -> Result<()> {
        Ok(self.0.run()?)
    }
}
