//! The library's calls for JavaScript, which `../src` wraps in the package's API.
//!
//! Options come as JSON. No handle is borrowed across an await: a call that waits starts its work,
//! and returns a promise that owns the rest. So calls may overlap, and handles be freed meanwhile.

mod arguments;
mod engine;
mod error;
mod filter;
mod scorer;
mod tensor;

#[cfg(feature = "full")]
mod full;

use futures::FutureExt;
use js_sys::Promise;
use wasm_bindgen::prelude::*;

type Result<T, E = error::Failure> = std::result::Result<T, E>;

/// Runs `work` up to its first wait now, so that it comes before whatever is called next.
fn promise<T: Into<JsValue>>(work: impl Future<Output = Result<T>> + 'static) -> Promise {
    let mut work = Box::pin(async { work.await.map(Into::into).map_err(JsValue::from) });
    match work.as_mut().now_or_never() {
        Some(Ok(value)) => Promise::resolve(&value),
        Some(Err(error)) => Promise::reject(&error),
        None => wasm_bindgen_futures::future_to_promise(work),
    }
}

fn fetch<T: 'static, U: Into<JsValue>>(
    readback: wgfuse::Readback<T>,
    convert: impl FnOnce(T) -> U + 'static,
) -> Promise {
    promise(async { Ok(convert(readback.await?)) })
}

/// A plain object.
fn object<const N: usize>(fields: [(&str, JsValue); N]) -> JsValue {
    let object = js_sys::Object::new();
    for (key, value) in fields {
        _ = js_sys::Reflect::set(&object, &key.into(), &value);
    }
    object.into()
}

fn floats(values: &[f32]) -> JsValue {
    js_sys::Float32Array::from(values).into()
}

fn bytes(values: &[u8]) -> JsValue {
    js_sys::Uint8Array::from(values).into()
}
