//! The dictionary that `search` and `index` make of some ARRAYs.

use wgfuse::{Dictionary, DictionaryBuilder, Engine, Matrix, io::ArrayReader};

use crate::output::{Failure, Outcome};

/// There is at least one array.
pub fn dictionary(
    engine: &Engine,
    (arrays, ids): (&[ArrayReader], Option<&[u64]>),
    configure: impl FnOnce(DictionaryBuilder<'_>) -> DictionaryBuilder<'_>,
) -> Outcome<Dictionary> {
    let empty = Dictionary::builder(Matrix::new::<f32>(&[], arrays[0].width())?);
    let mut dictionary = configure(empty).build(engine)?;
    append(&mut dictionary, arrays, ids).map(|()| dictionary)
}

/// They are read a part at a time, so they take little memory beside it.
pub fn append(
    dictionary: &mut Dictionary,
    arrays: &[ArrayReader],
    mut ids: Option<&[u64]>,
) -> Outcome {
    let rows: usize = arrays.iter().map(ArrayReader::rows).sum();
    if let Some(len) = ids.map(<[_]>::len).filter(|&len| len != rows) {
        return Err(Failure::Message(format!("--ids has {len} ids, for {rows} vectors")));
    }
    let (mut room, most) = (Vec::new(), (1_usize << 26).div_ceil(dictionary.width()));
    for array in arrays {
        for start in (0..array.rows().max(1)).step_by(most) {
            let atoms = array.read(start..array.rows().min(start + most), &mut room)?;
            match ids.as_mut().and_then(|ids| ids.split_off(..atoms.rows())) {
                Some(ids) => dictionary.append_with_ids(atoms, ids)?,
                None => dictionary.append(atoms)?,
            };
        }
    }
    Ok(())
}
