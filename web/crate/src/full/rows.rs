use wasm_bindgen::prelude::*;
use wgfuse::ActiveRows;

use crate::tensor::Tensor;

pub enum Choice {
    Mask(wgfuse::Tensor),
    WithGradient,
    /// With their gradient.
    Indices(Vec<u32>, Vec<f32>),
}

/// One step's active rows, by tensor. It owns what [`ActiveRows`] borrows.
#[wasm_bindgen]
#[derive(Default)]
pub struct Rows(Vec<(String, Choice)>);

#[wasm_bindgen]
impl Rows {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn mask(&mut self, tensor: String, mask: &Tensor) {
        self.0.push((tensor, Choice::Mask(mask.0.clone())));
    }

    #[wasm_bindgen(js_name = withGradient)]
    pub fn with_gradient(&mut self, tensor: String) {
        self.0.push((tensor, Choice::WithGradient));
    }

    pub fn indices(&mut self, tensor: String, rows: Vec<u32>, gradient: Vec<f32>) {
        self.0.push((tensor, Choice::Indices(rows, gradient)));
    }
}

impl Rows {
    pub fn active(&self) -> ActiveRows<'_> {
        self.0.iter().fold(ActiveRows::new(), |all, (tensor, choice)| match choice {
            Choice::Mask(mask) => all.mask([tensor], mask),
            Choice::WithGradient => all.with_gradient([tensor]),
            Choice::Indices(rows, gradient) => all.indices(tensor, rows, gradient),
        })
    }

    pub fn of(&self, tensor: &str) -> Option<&Choice> {
        self.0.iter().find(|(name, _)| name == tensor).map(|(_, choice)| choice)
    }
}
