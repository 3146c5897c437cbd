use std::rc::Rc;

use js_sys::{Promise, Uint32Array};
use serde::Deserialize;
use wasm_bindgen::prelude::*;
use wgfuse::{DictionaryBuilder, Matrix, Rank, Route, Routing, Scorer, Shortlists};

use crate::{
    Result,
    engine::Engine,
    floats, object,
    options::{parse, with},
    params::Tensor,
    promise,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DictionaryOptions {
    width: Option<usize>,
    cosine: Option<bool>,
    routing: Option<Mode>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Off,
    Auto,
    Required,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SearchOptions {
    top: usize,
    by: By,
    memory_budget: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum By {
    Magnitude,
    Value,
}

#[wasm_bindgen]
pub struct Dictionary(Rc<wgfuse::Dictionary>);

#[wasm_bindgen]
impl Dictionary {
    #[wasm_bindgen(constructor)]
    pub fn new(engine: &Engine, atoms: &[f32], options: &str) -> Result<Dictionary> {
        let options: DictionaryOptions = parse(options)?;
        let atoms = Matrix::new(atoms, options.width.unwrap_or(0))?;
        Self::build(engine, wgfuse::Dictionary::builder(atoms), options)
    }

    pub fn over(engine: &Engine, atoms: &Tensor, options: &str) -> Result<Dictionary> {
        let options: DictionaryOptions = parse(options)?;
        if options.width.is_some() {
            return Err(JsError::new("width cannot be given for a tensor, which has its own"));
        }
        Self::build(engine, wgfuse::Dictionary::over(&atoms.0), options)
    }

    pub fn atoms(&self) -> usize {
        self.0.atoms()
    }

    pub fn width(&self) -> usize {
        self.0.width()
    }

    pub fn update(&mut self, first: &str, atoms: &[f32]) -> Result<()> {
        let atoms = Matrix::new(atoms, self.0.width())?;
        Ok(self.idle()?.update(parse(first)?, atoms)?)
    }

    #[wasm_bindgen(js_name = setBias)]
    pub fn set_bias(&mut self, bias: Option<Vec<f32>>) -> Result<()> {
        Ok(self.idle()?.set_bias(bias.as_deref())?)
    }

    #[wasm_bindgen(js_name = setMask)]
    pub fn set_mask(&mut self, masked: Option<Vec<u8>>) -> Result<()> {
        let masked = masked.map(|masked| Vec::from_iter(masked.into_iter().map(|m| m != 0)));
        Ok(self.idle()?.set_mask(masked.as_deref())?)
    }

    pub fn search(&self, rows: Vec<f32>, options: &str) -> Result<Promise> {
        let (scorer, dictionary) = (scorer(options)?, self.0.clone());
        Ok(promise(async move {
            let rows = Matrix::new(&rows, dictionary.width())?;
            Ok(shortlists(&scorer.search_async(&dictionary, rows).await?))
        }))
    }

    #[wasm_bindgen(js_name = searchTensor)]
    pub fn search_tensor(&self, rows: &Tensor, options: &str) -> Result<Promise> {
        let (scorer, dictionary, rows) = (scorer(options)?, self.0.clone(), rows.0.clone());
        Ok(promise(async move {
            Ok(shortlists(&scorer.search_tensor_async(&dictionary, &rows).await?))
        }))
    }
}

fn scorer(options: &str) -> Result<Scorer> {
    let SearchOptions { top, by, memory_budget } = parse(options)?;
    let rank = if let By::Value = by { Rank::Value } else { Rank::Magnitude };
    Ok(with(Scorer::new(rank, top), memory_budget, Scorer::memory_budget))
}

impl Dictionary {
    fn build(
        engine: &Engine,
        builder: DictionaryBuilder<'_>,
        options: DictionaryOptions,
    ) -> Result<Self> {
        let routing = options.routing.map(|mode| match mode {
            Mode::Off => Routing::Off,
            Mode::Auto => Routing::Auto,
            Mode::Required => Routing::Required,
        });
        let builder = with(builder, routing, DictionaryBuilder::routing);
        Ok(Self(Rc::new(builder.cosine(options.cosine.unwrap_or_default()).build(&engine.0)?)))
    }

    fn idle(&mut self) -> Result<&mut wgfuse::Dictionary> {
        Rc::get_mut(&mut self.0).ok_or_else(|| JsError::new("the dictionary is being searched"))
    }
}

pub fn shortlists(found: &Shortlists) -> JsValue {
    let Route { backend, reason, .. } = found.route();
    let route = [("backend", backend.to_string().into()), ("reason", reason.to_string().into())];
    object([
        ("atoms", Uint32Array::from(found.atoms()).into()),
        ("scores", floats(found.scores())),
        ("counts", Uint32Array::from(found.counts()).into()),
        ("stride", found.stride().into()),
        ("route", object(route)),
    ])
}
