//! Any bytes are refused, or open as a dictionary that can be searched, changed and saved again.
#![no_main]

use safetensors::SafeTensors;
use wgfuse::{Dictionary, Engine, Filter, Matrix};

/// With its header padded and its checksums put right, or few changes would get past those.
fn mended(bytes: &[u8]) -> Option<Vec<u8>> {
    let rest = bytes.get(8..)?;
    let mut header = serde_json::Deserializer::from_slice(rest).into_iter::<serde_json::Value>();
    header.next()?.ok()?;
    let (header, data) = rest.split_at(header.byte_offset());
    let data = &data[data.iter().take_while(|&&byte| byte == b' ').count()..];
    let start = (8 + header.len()).next_multiple_of(64);
    let padding = vec![b' '; start - 8 - header.len()];
    let mut file = [&(start as u64 - 8).to_le_bytes(), header, &padding, data].concat();

    let (tensors, mut sums) = (SafeTensors::deserialize(&file).ok()?, Vec::new());
    let small = ["ids", "screen.centre", "masked", "removed", "metadata"];
    let bulk = ["screen.coarse", "screen.remainders", "screen.bounds", "atoms", "bias"];
    for (first, names) in [(&file[..start], small), (&[], bulk)] {
        let mut sum = crc32fast::Hasher::new();
        sum.update(first);
        names.iter().flat_map(|name| tensors.tensor(name)).for_each(|it| sum.update(it.data()));
        sums.extend(sum.finalize().to_le_bytes());
    }
    file.splice(file.len() - 8.., sums);
    Some(file)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (engine, bytes) = (Engine::cpu(), mended(bytes).unwrap_or_else(|| bytes.into()));
    let Ok(mut dictionary) = Dictionary::from_bytes(&engine, &bytes) else { return };
    let (ids, width) = (dictionary.ids(), dictionary.width());
    assert!(ids.iter().all(|&id| dictionary.find(id).and_then(|it| dictionary.id(it)) == Some(id)));
    if ids.is_empty() {
        return;
    }

    let some = &ids[..ids.len().min(5)];
    let values = dictionary.get(some).wait().unwrap();
    let rows = Matrix::new(&values, width).unwrap();
    dictionary.search(rows.slice(0..1).unwrap(), 3).unwrap();
    let found =
        dictionary.filtered(Filter::by_id().exclude(some)).unwrap().search(rows, 3).unwrap();
    assert!(found.iter().flat_map(|row| row.0).all(|&atom| dictionary.id(atom).is_some()));

    // Damaged factors may give numbers that are too large to store again.
    _ = dictionary.update_by_id(some, rows);
    dictionary.remove_by_id(&some[..1]).unwrap();
    let again = Dictionary::from_bytes(&engine, &dictionary.to_bytes().wait().unwrap()).unwrap();
    assert_eq!((&*again.ids(), again.metadata()), (&ids[1..], dictionary.metadata()));
    assert_eq!(dictionary.compact().unwrap().len(), ids.len() - 1);
});
