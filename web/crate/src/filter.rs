use wasm_bindgen::prelude::*;
use wgfuse::{Dictionary, Filtered};

use crate::{Result, arguments::with};

/// Ids as a page gives them, which it has checked. −1 becomes the library's own "none".
pub fn ids(given: Vec<f64>) -> Vec<u64> {
    given.into_iter().map(|id| (id as i64).cast_unsigned()).collect()
}

/// Holds what a [`wgfuse::Filter`] borrows.
#[wasm_bindgen]
#[derive(Default)]
pub struct Filter {
    allow: Option<Vec<u64>>,
    bits: Option<Vec<u8>>,
    allow_each: Option<Lists>,
    exclude_each: Option<Lists>,
    threshold: Option<f32>,
    thresholds: Option<Vec<f32>>,
}

/// Some ids, and each row's start and end among them.
struct Lists(Vec<u64>, Vec<u32>);

impl Lists {
    fn each(&self) -> Vec<&[u64]> {
        let list = |&[start, end]: &[u32; 2]| &self.0[start as usize..end as usize];
        self.1.as_chunks().0.iter().map(list).collect()
    }
}

#[wasm_bindgen]
impl Filter {
    #[wasm_bindgen(constructor)]
    pub fn new(
        allow: Option<Vec<f64>>,
        bits: Option<Vec<u8>>,
        threshold: Option<f32>,
        thresholds: Option<Vec<f32>>,
    ) -> Self {
        Self { allow: allow.map(ids), bits, threshold, thresholds, ..Self::default() }
    }

    #[wasm_bindgen(js_name = allowEach)]
    pub fn allow_each(&mut self, all: Vec<f64>, spans: Vec<u32>) {
        self.allow_each = Some(Lists(ids(all), spans));
    }

    #[wasm_bindgen(js_name = excludeEach)]
    pub fn exclude_each(&mut self, all: Vec<f64>, spans: Vec<u32>) {
        self.exclude_each = Some(Lists(ids(all), spans));
    }
}

impl Filter {
    pub fn over<'a>(&self, dictionary: &'a Dictionary) -> Result<Filtered<'a>> {
        let [allowed, excluded] =
            [&self.allow_each, &self.exclude_each].map(|lists| lists.as_ref().map(Lists::each));
        let filter = with(wgfuse::Filter::by_id(), self.allow.as_deref(), wgfuse::Filter::allow);
        let filter = with(filter, self.bits.as_deref(), wgfuse::Filter::allow_bits);
        let filter = with(filter, allowed.as_deref(), wgfuse::Filter::allow_each);
        let filter = with(filter, excluded.as_deref(), wgfuse::Filter::exclude_each);
        let filter = with(filter, self.threshold, wgfuse::Filter::threshold);
        let filter = with(filter, self.thresholds.as_deref(), wgfuse::Filter::thresholds);
        Ok(dictionary.filtered(filter)?)
    }
}
