use std::rc::Rc;

use js_sys::{Float32Array, Float64Array, Promise, Uint16Array, Uint32Array};
use serde::Deserialize;
use wasm_bindgen::prelude::*;
use wgfuse::{
    DictionaryBuilder, Error, Matrix, Metric, Precision, Route, Routing, Scorer, Shortlists,
    half::{bf16, f16, slice::HalfBitsSliceExt},
};

use crate::{
    Result,
    arguments::{parse, with},
    bytes,
    engine::Engine,
    error::invalid,
    fetch,
    filter::{self, Filter},
    floats, object, promise,
    tensor::Tensor,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DictionaryOptions {
    width: Option<usize>,
    cosine: Option<bool>,
    metric: Option<Metric>,
    precision: Option<Precision>,
    routing: Option<Mode>,
    screen: Option<bool>,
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
    by: Option<By>,
    memory_budget: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum By {
    Magnitude,
    Value,
    Distance,
}

/// Atoms as a page gives them.
enum Numbers {
    Floats(Vec<f32>),
    /// The bits of halves.
    Bits(Vec<u16>),
}

impl Numbers {
    fn of(array: &JsValue) -> Self {
        match array.dyn_ref::<Uint16Array>() {
            Some(bits) => Self::Bits(bits.to_vec()),
            None => Self::Floats(array.unchecked_ref::<Float32Array>().to_vec()),
        }
    }

    fn matrix(&self, width: usize, precision: Precision) -> Result<Matrix<'_>> {
        Ok(match (self, precision) {
            (Self::Floats(values), _) => Matrix::new(values, width)?,
            (Self::Bits(bits), Precision::F16) => {
                Matrix::new(bits.reinterpret_cast::<f16>(), width)?
            }
            (Self::Bits(bits), Precision::Bf16) => {
                Matrix::new(bits.reinterpret_cast::<bf16>(), width)?
            }
            _ => {
                return Err(invalid("atoms in a Uint16Array need a precision of f16 or bf16"));
            }
        })
    }
}

#[wasm_bindgen]
pub struct Dictionary(Rc<wgfuse::Dictionary>);

#[wasm_bindgen]
impl Dictionary {
    #[wasm_bindgen(constructor)]
    pub fn new(
        engine: &Engine,
        atoms: &JsValue,
        ids: Option<Vec<f64>>,
        options: &str,
    ) -> Result<Dictionary> {
        let (options, atoms): (DictionaryOptions, _) = (parse(options)?, Numbers::of(atoms));
        let atoms =
            atoms.matrix(options.width.unwrap_or(0), options.precision.unwrap_or_default())?;
        Self::build(engine, wgfuse::Dictionary::builder(atoms), ids, options)
    }

    pub fn over(
        engine: &Engine,
        atoms: &Tensor,
        ids: Option<Vec<f64>>,
        options: &str,
    ) -> Result<Dictionary> {
        let options: DictionaryOptions = parse(options)?;
        if options.width.is_some() {
            return Err(invalid("width cannot be given for a tensor, which has its own"));
        }
        Self::build(engine, wgfuse::Dictionary::over(&atoms.0), ids, options)
    }

    pub fn open(engine: &Engine, file: &[u8]) -> Result<Dictionary> {
        Ok(Self(Rc::new(wgfuse::Dictionary::from_bytes(&engine.0, file)?)))
    }

    pub fn save(&self) -> Promise {
        fetch(self.0.to_bytes(), |file| bytes(&file))
    }

    pub fn metric(&self) -> String {
        self.0.metric().to_string()
    }

    pub fn precision(&self) -> String {
        self.0.precision().to_string()
    }

    pub fn removed(&self) -> Result<Vec<u32>> {
        match self.0.has_ids() {
            true => Err(Error::Unsupported("ids of your own are forgotten once removed".into()))?,
            false => Ok(self.0.removed()),
        }
    }

    pub fn atoms(&self) -> usize {
        self.0.entries()
    }

    #[wasm_bindgen(js_name = hasIds)]
    pub fn has_ids(&self) -> bool {
        self.0.has_ids()
    }

    pub fn ids(&self) -> JsValue {
        let ids = self.0.ids().into_iter();
        match self.0.has_ids() {
            true => Float64Array::from(&*Vec::from_iter(ids.map(|id| id as f64))).into(),
            false => Uint32Array::from(&*Vec::from_iter(ids.map(|id| id as u32))).into(),
        }
    }

    pub fn get(&self, ids: Vec<f64>) -> Promise {
        fetch(self.0.get(&filter::ids(ids)), |values| floats(&values))
    }

    pub fn metadata(&self) -> Option<String> {
        self.0.metadata().map(String::from)
    }

    #[wasm_bindgen(js_name = setMetadata)]
    pub fn set_metadata(&mut self, json: Option<String>) -> Result<()> {
        Ok(self.idle()?.set_metadata(json.as_deref())?)
    }

    pub fn width(&self) -> usize {
        self.0.width()
    }

    pub fn update(&mut self, first: &str, atoms: &JsValue) -> Result<()> {
        let atoms = Numbers::of(atoms);
        let atoms = atoms.matrix(self.0.width(), self.0.precision())?;
        Ok(self.idle()?.update(parse(first)?, atoms)?)
    }

    #[wasm_bindgen(js_name = updateById)]
    pub fn update_by_id(&mut self, ids: Vec<f64>, atoms: &JsValue) -> Result<()> {
        let atoms = Numbers::of(atoms);
        let atoms = atoms.matrix(self.0.width(), self.0.precision())?;
        Ok(self.idle()?.update_by_id(&filter::ids(ids), atoms)?)
    }

    pub fn append(&mut self, atoms: &JsValue, ids: Option<Vec<f64>>) -> Result<u32> {
        let atoms = Numbers::of(atoms);
        let atoms = atoms.matrix(self.0.width(), self.0.precision())?;
        Ok(match ids {
            Some(ids) => self.idle()?.append_with_ids(atoms, &filter::ids(ids))?,
            None => self.idle()?.append(atoms)?,
        })
    }

    pub fn remove(&mut self, ids: Vec<f64>) -> Result<()> {
        Ok(self.idle()?.remove_by_id(&filter::ids(ids))?)
    }

    pub fn compact(&mut self) -> Result<JsValue> {
        let ids = self.ids();
        Ok(self.idle()?.compact().map(|_| ids)?)
    }

    #[wasm_bindgen(js_name = setBias)]
    pub fn set_bias(&mut self, bias: Option<Vec<f32>>) -> Result<()> {
        let bias = bias.as_deref().map(|bias| self.0.by_atom("bias", bias)).transpose()?;
        Ok(self.idle()?.set_bias(bias.as_deref())?)
    }

    #[wasm_bindgen(js_name = setMask)]
    pub fn set_mask(&mut self, masked: Option<Vec<u8>>) -> Result<()> {
        let masked = masked.map(|masked| Vec::from_iter(masked.into_iter().map(|m| m != 0)));
        let masked = masked.as_deref().map(|masked| self.0.by_atom("mask", masked)).transpose()?;
        Ok(self.idle()?.set_mask(masked.as_deref())?)
    }

    pub fn search(&self, rows: Vec<f32>, options: &str, filter: Filter) -> Result<Promise> {
        let (scorer, dictionary) = (self.scorer(options)?, self.0.clone());
        Ok(promise(async move {
            let (rows, dictionary) =
                (Matrix::new(&rows, dictionary.width())?, filter.over(&dictionary)?);
            let found = scorer.search_async(&dictionary, rows).await?;
            Ok(shortlists(&found, named(&dictionary, found.atoms())))
        }))
    }

    #[wasm_bindgen(js_name = searchTensor)]
    pub fn search_tensor(&self, rows: &Tensor, options: &str, filter: Filter) -> Result<Promise> {
        let (scorer, dictionary, rows) = (self.scorer(options)?, self.0.clone(), rows.0.clone());
        Ok(promise(async move {
            let dictionary = filter.over(&dictionary)?;
            let found = scorer.search_tensor_async(&dictionary, &rows).await?;
            Ok(shortlists(&found, named(&dictionary, found.atoms())))
        }))
    }

    #[wasm_bindgen(js_name = rangeSearch)]
    pub fn range_search(
        &self,
        rows: Vec<f32>,
        options: &str,
        filter: Filter,
        cap: &str,
    ) -> Result<Promise> {
        let (scorer, dictionary, cap) = (self.scorer(options)?, self.0.clone(), parse(cap)?);
        Ok(promise(async move {
            let (rows, dictionary) =
                (Matrix::new(&rows, dictionary.width())?, filter.over(&dictionary)?);
            let found = scorer.range_search_async(&dictionary, rows, cap).await?;
            let offsets = Vec::from_iter(found.offsets().iter().map(|&offset| offset as u32));
            Ok(object([
                ("offsets", Uint32Array::from(&*offsets).into()),
                ("atoms", named(&dictionary, found.atoms())),
                ("scores", floats(found.scores())),
                ("route", route(found.route())),
            ]))
        }))
    }
}

impl Dictionary {
    fn scorer(&self, options: &str) -> Result<Scorer> {
        let SearchOptions { top, by, memory_budget } = parse(options)?;
        let scorer = match by {
            None => self.0.scorer(top),
            Some(By::Magnitude) => Scorer::by_magnitude(top),
            Some(By::Value) => Scorer::by_value(top),
            Some(By::Distance) => Scorer::by_distance(top),
        };
        Ok(with(scorer, memory_budget, Scorer::memory_budget))
    }

    fn build(
        engine: &Engine,
        builder: DictionaryBuilder<'_>,
        ids: Option<Vec<f64>>,
        options: DictionaryOptions,
    ) -> Result<Self> {
        let ids = ids.map(filter::ids);
        let builder = with(builder, ids.as_deref(), DictionaryBuilder::ids);
        let builder = with(builder, options.screen, DictionaryBuilder::screen);
        let routing = options.routing.map(|mode| match mode {
            Mode::Off => Routing::Off,
            Mode::Auto => Routing::Auto,
            Mode::Required => Routing::Required,
        });
        let builder = with(builder, routing, DictionaryBuilder::routing);
        let builder = match (options.cosine, options.metric) {
            (Some(_), Some(_)) => {
                return Err(invalid("give either cosine or metric, not both"));
            }
            (cosine, metric) => with(
                with(builder, cosine, DictionaryBuilder::cosine),
                metric,
                DictionaryBuilder::metric,
            ),
        };
        Ok(Self(Rc::new(
            builder.precision(options.precision.unwrap_or_default()).build(&engine.0)?,
        )))
    }

    fn idle(&mut self) -> Result<&mut wgfuse::Dictionary> {
        Rc::get_mut(&mut self.0).ok_or_else(|| invalid("the dictionary is being searched"))
    }
}

fn route(Route { backend, reason, .. }: &Route) -> JsValue {
    object([("backend", backend.to_string().into()), ("reason", reason.to_string().into())])
}

/// Atoms as a page knows them: by its own ids, with −1 for none, or else by their numbers.
fn named(dictionary: &wgfuse::Dictionary, atoms: &[u32]) -> JsValue {
    let id = |&atom: &u32| dictionary.id(atom).map_or(-1.0, |id| id as f64);
    match dictionary.has_ids() {
        true => Float64Array::from(&*Vec::from_iter(atoms.iter().map(id))).into(),
        false => Uint32Array::from(atoms).into(),
    }
}

pub fn shortlists(found: &Shortlists, atoms: JsValue) -> JsValue {
    object([
        ("atoms", atoms),
        ("scores", floats(found.scores())),
        ("counts", Uint32Array::from(found.counts()).into()),
        ("stride", found.stride().into()),
        ("route", route(found.route())),
    ])
}
