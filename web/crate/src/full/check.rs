use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wgfuse::{check, io::ArrayFile};

use crate::{Result, engine::Engine, object, promise};

#[wasm_bindgen]
pub struct Check(check::Check);

#[wasm_bindgen]
impl Check {
    #[wasm_bindgen(js_name = builtIn)]
    pub fn built_in() -> Vec<Check> {
        check::Check::built_in().into_iter().map(Self).collect()
    }

    #[wasm_bindgen(constructor)]
    pub fn new(name: &str, file: Vec<u8>) -> Result<Check> {
        Ok(Self(check::Check::from_case(name, &ArrayFile::from_bytes(name, file)?)?))
    }

    pub fn run(&self, engine: &Engine) -> Promise {
        let (check, engine) = (self.0.clone(), engine.0.clone());
        promise(async move {
            Ok(match check.run_async(&engine).await {
                Ok(outcome) => check_result(check.name(), outcome.passed(), &outcome),
                Err(error) => check_result(check.name(), false, &error),
            })
        })
    }
}

pub fn check_result(name: &str, passed: bool, detail: &dyn std::fmt::Display) -> JsValue {
    let detail = detail.to_string().into();
    object([("name", name.into()), ("passed", passed.into()), ("detail", detail)])
}
