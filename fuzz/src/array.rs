//! Any bytes are refused, or give arrays that hold what their shapes say.
#![no_main]

use wgfuse::io::ArrayFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(file) = ArrayFile::from_bytes("input", bytes.into()) else { return };
    for matrix in file.names().filter_map(|name| file.matrix(Some(name)).ok()) {
        assert_eq!(matrix.to_f32().len(), matrix.rows() * matrix.width());
    }
    for array in file.names().filter_map(|name| file.get(Some(name)).ok()) {
        if let Ok(values) = array.to_f32() {
            let len = array.shape().iter().fold(1, |len: usize, &side| len.saturating_mul(side));
            assert_eq!(values.len(), len);
        }
    }
});
