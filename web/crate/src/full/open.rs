use wasm_bindgen::prelude::*;
use wgfuse::{BackendKind, wgpu};

use crate::{Result, engine::Engine, error::invalid};

#[wasm_bindgen]
impl Engine {
    pub async fn open(
        backend: Option<String>,
        features: Vec<String>,
        packs: bool,
    ) -> Result<Engine> {
        let kind: Option<BackendKind> = backend.map(|name| name.parse()).transpose()?;
        let features =
            features.iter().try_fold(wgpu::Features::empty(), |all, name| match name.parse() {
                Ok(feature) if wgpu::Features::all_webgpu_mask().contains(feature) => {
                    Ok(all.union(feature))
                }
                _ => Err(invalid(format!("wgpu cannot ask for the feature {name:?}"))),
            });
        let builder = wgfuse::Engine::builder().backend(kind).packed_screen(packs);
        Ok(Self(builder.features(features?).build_async().await?))
    }
}
