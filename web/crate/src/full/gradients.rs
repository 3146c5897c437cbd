use js_sys::{Function, Promise};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use wgfuse::check::Gradients;

use super::{check::check_result, params::Params};
use crate::{Result, arguments::parse, promise};

#[wasm_bindgen(js_name = scatterWgsl)]
pub fn scatter_wgsl(array: &str) -> Result<String> {
    Ok(wgfuse::scatter_wgsl(array)?)
}

/// `loss` gives a promise of a number.
#[wasm_bindgen(js_name = checkGradients)]
pub fn check_gradients(
    params: &Params,
    loss: Function,
    except: Vec<String>,
    settings: &str,
) -> Result<Promise> {
    let (loss_scale, tolerance, samples) = parse(settings)?;
    let mut check = Gradients::of(&params.0).except(except);
    if let Some(loss_scale) = loss_scale {
        check = check.loss_scale(loss_scale);
    }
    if let Some(tolerance) = tolerance {
        check = check.tolerance(tolerance);
    }
    if let Some(samples) = samples {
        check = check.samples(samples);
    }
    Ok(promise(async move {
        let pass = async || {
            let promise = Promise::from(loss.call0(&JsValue::UNDEFINED)?);
            Result::<_>::Ok(JsFuture::from(promise).await?.unchecked_into_f64())
        };
        let outcome = check.run_async(pass).await?;
        Ok(check_result("gradients", outcome.passed(), &outcome))
    }))
}
