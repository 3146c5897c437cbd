//! The dictionary that `search` and `index` make of some ARRAYs.

use wgfuse::{Dictionary, DictionaryBuilder, Engine, io::ArrayReader};

use crate::output::Outcome;

/// There is at least one array. They are read a part at a time, so they take little memory beside it.
pub fn dictionary(
    engine: &Engine,
    arrays: &[ArrayReader],
    configure: impl FnOnce(DictionaryBuilder<'_>) -> DictionaryBuilder<'_>,
) -> Outcome<Dictionary> {
    let (mut room, most) = (Vec::new(), (1_usize << 26).div_ceil(arrays[0].width()));
    let first = arrays[0].read(0..arrays[0].rows().min(most), &mut room)?;
    let mut dictionary = configure(Dictionary::builder(first)).build(engine)?;
    for (index, array) in arrays.iter().enumerate() {
        for start in (if index == 0 { most } else { 0 }..array.rows()).step_by(most) {
            dictionary.append(array.read(start..array.rows().min(start + most), &mut room)?)?;
        }
    }
    Ok(dictionary)
}
