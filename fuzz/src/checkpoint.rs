//! Any bytes are refused, or resume a run that can step and be saved again.
#![no_main]

use safetensors::SafeTensors;
use wgfuse::{Checkpoint, Engine, Matrix, Optimizer, Trainer};

/// With its header's length put right and its checksum left out, or few changes would get past those.
fn mended(bytes: &[u8]) -> Option<Vec<u8>> {
    let rest = bytes.get(8..)?;
    let mut header = serde_json::Deserializer::from_slice(rest).into_iter::<serde_json::Value>();
    header.next()?.ok()?;
    let spaces = rest[header.byte_offset()..].iter().take_while(|&&byte| byte == b' ').count();
    let bytes = [&((header.byte_offset() + spaces) as u64).to_le_bytes(), rest].concat();
    let metadata = SafeTensors::read_metadata(&bytes).ok()?.1.metadata().clone();
    let tensors = SafeTensors::deserialize(&bytes).ok()?.tensors();
    safetensors::serialize(tensors.into_iter().filter(|(name, _)| name != "crc32"), metadata).ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(checkpoint) = Checkpoint::from_bytes(mended(bytes).unwrap_or_else(|| bytes.into()))
    else {
        return;
    };
    let engine = Engine::cpu();
    if let Ok(mut trainer) = Trainer::from_checkpoint(&engine, &checkpoint) {
        let batch = Vec::from_iter((0..2 * trainer.width()).map(|i| i as f32));
        _ = trainer.step(Matrix::new(&batch, trainer.width()).unwrap());
    }
    let Ok(mut params) = checkpoint.params().build(&engine) else { return };
    let Ok(mut optimizer) = Optimizer::from_checkpoint(&mut params, &checkpoint) else { return };
    optimizer.step(&mut params).unwrap();
    let saved = optimizer.checkpoint(&params).wait().unwrap();
    optimizer.load(&mut params, &Checkpoint::from_bytes(saved.as_bytes()).unwrap()).unwrap();
});
