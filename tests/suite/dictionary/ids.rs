//! The caller's own ids and metadata, and dictionaries that only borrow their atoms.

use std::path::Path;

use wgfuse::{
    Dictionary, Engine, Error, Filter, Matrix, Metric, Precision, Result, Scorer, check::Random,
    half::f16,
};

use super::{METRICS, assert_same_shortlists, search_in};
use crate::rig::Rig;

suite! {
    Any: [
        bad_ids_change_nothing,
        bits_and_thresholds_go_by_the_live_ids,
        a_file_with_ids_and_metadata_still_opens,
        lent_atoms_give_what_copied_ones_do,
    ],
    Cpu: [metadata_are_json_and_are_checked, an_id_takes_at_most_32_bytes,],
}

fn found_ids(rig: &Rig, dictionary: &Dictionary) -> Result<Vec<u64>> {
    let found = search_in(rig, Scorer::by_value(usize::MAX), dictionary, &[1.0])?;
    Ok(found.atoms().iter().filter_map(|&atom| dictionary.id(atom)).collect())
}

fn bad_ids_change_nothing(rig: &Rig) -> Result<()> {
    let (two, huge) = (Matrix::new(&[1.0, 2.0], 1)?, Dictionary::MAX_ID + 1);
    let build = |ids: &[u64]| Dictionary::builder(two).ids(ids).build(rig.engine());
    assert_fails!(build(&[5, 5]), Setting, "5 more than once");
    assert_fails!(build(&[5]), Shape, "1 ids for 2");

    let mut store = build(&[0, Dictionary::MAX_ID])?;
    let before = store.to_bytes().wait()?;
    assert_fails!(store.append(two), Setting, "must be given");
    assert_fails!(store.append_with_ids(two, &[8, 0]), Setting, "has already");
    assert_fails!(store.append_with_ids(two, &[8, 8]), Setting, "more than once");
    assert_fails!(store.append_with_ids(two, &[8, huge]), Setting, "9007199254740992");
    assert_fails!(store.append_with_ids(Matrix::new(&[1.0; 2], 2)?, &[8]), Shape, "width");
    assert_fails!(store.update_by_id(&[0, 0], two), Setting, "more than once");
    assert!(matches!(store.update_by_id(&[0, 8], two), Err(Error::UnknownId(8))));
    assert!(matches!(store.get(&[0, 8]).wait(), Err(Error::UnknownId(8))));
    assert_fails!(store.remove_by_id(&[0, huge]), Setting, "2⁵³");
    assert_fails!(store.filtered(Filter::by_id().allow(&[huge])), Setting, "2⁵³");
    store.remove_by_id(&[8])?;
    assert_eq!((store.to_bytes().wait()?, store.find(0)), (before, Some(0)));

    let mut numbered = Dictionary::new(rig.engine(), two)?;
    assert_fails!(numbered.append_with_ids(two, &[8, 9]), Setting, "have none");
    assert_fails!(numbered.remove_by_id(&[1 << 32]), Shape, "no atom 4294967296");
    numbered.remove_by_id(&[1])?;
    assert!(matches!(numbered.get(&[1]).wait(), Err(Error::UnknownId(1))));
    Ok(())
}

fn bits_and_thresholds_go_by_the_live_ids(rig: &Rig) -> Result<()> {
    let values = Vec::from_iter((0..200).map(|atom| 300.0 - atom as f32));
    let ids = Vec::from_iter(1000..1200);
    let mut store = Dictionary::builder(Matrix::new(&values, 1)?).ids(&ids).build(rig.engine())?;
    store.remove(&Vec::from_iter([0, 5, 31].into_iter().chain(96..131)))?;
    let (live, passes) = (store.ids(), |entry: usize| entry % 5 < 2);
    let want = Vec::from_iter((0..live.len()).filter(|&at| passes(at)).map(|at| live[at]));

    let byte = |at: usize| (0..8).map(|bit| u8::from(passes(8 * at + bit)) << bit).sum();
    let bits: Vec<u8> = (0..live.len().div_ceil(8)).map(byte).collect();
    assert_eq!(found_ids(rig, &*store.filtered(Filter::by_id().allow_bits(&bits))?)?, want);
    let limits = Vec::from_iter((0..live.len()).map(|at| if passes(at) { 0.0 } else { 1e3 }));
    assert_eq!(found_ids(rig, &*store.filtered(Filter::by_id().thresholds(&limits))?)?, want);
    assert_fails!(store.filtered(Filter::by_id().thresholds(&values)), Shape, "for 162");
    Ok(())
}

fn a_file_with_ids_and_metadata_still_opens(rig: &Rig) -> Result<()> {
    let name = "tests/fixtures/dictionary-v2-ids.safetensors";
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    for open in [Dictionary::open, Dictionary::map] {
        let store = open(rig.engine(), &path)?;
        assert_eq!(store.metadata(), Some(r#"{"model":"naïve","count":3}"#));
        assert_eq!(found_ids(rig, &store)?, [12, Dictionary::MAX_ID, 0]);
        assert_eq!((store.get(&[0, 12]).wait()?, store.removed()), (vec![1.0, 4.0], vec![1]));
    }
    let sound = std::fs::read(&path).unwrap();
    assert!(!sound.windows(8).any(|bytes| bytes == 123_456_789_u64.to_le_bytes()));
    for at in 0..sound.len() {
        let mut damaged = sound.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(Dictionary::from_bytes(&Engine::cpu(), &damaged).is_err(), "{at}");
    }
    Ok(())
}

fn metadata_are_json_and_are_checked(rig: &Rig) -> Result<()> {
    let mut store = Dictionary::new(rig.engine(), Matrix::new(&[1.0, 2.0], 1)?)?;
    store.remove(&[0])?;
    for text in ["1", "\"é\"", "[1, 2]", "123456789012345678901234567890.5"] {
        store.set_metadata(Some(&format!(" {text}\n")))?;
        assert_fails!(store.set_metadata(Some("{")), Setting, "not JSON");
        let file = store.compacted()?.0.to_bytes().wait()?;
        assert_eq!(Dictionary::from_bytes(rig.engine(), &file)?.metadata(), Some(text));
    }
    assert_fails!(store.set_metadata(Some(&"1".repeat((64 << 20) + 1))), Limit, "64 MiB");
    store.set_metadata(None)?;
    assert_eq!(Dictionary::from_bytes(rig.engine(), &store.to_bytes().wait()?)?.metadata(), None);
    Ok(())
}

fn an_id_takes_at_most_32_bytes(rig: &Rig) -> Result<()> {
    let (some, none) = (Matrix::new(&[1.0; 1000], 1)?, Matrix::new::<f32>(&[], 1)?);
    let (mut with, mut without) =
        (Dictionary::new(rig.engine(), none)?, Dictionary::new(rig.engine(), none)?);
    for first in (0..300_000).step_by(1000) {
        with.append_with_ids(some, &Vec::from_iter((first..first + 1000).map(|id| id << 32)))?;
        without.append(some)?;
        let each = (with.bytes() - without.bytes()) / (first + 1000);
        assert!(first < 10_000 || (8..=32).contains(&each), "{each} bytes at {first}");
    }
    Ok(())
}

fn lent_atoms_give_what_copied_ones_do(rig: &Rig) -> Result<()> {
    let values = Random::new(0).integers(1200 * 12, 9);
    let halves = Vec::from_iter(values.iter().map(|&x| f16::from_f32(x)));
    for (metric, width) in METRICS.into_iter().flat_map(|metric| [(metric, 6), (metric, 12)]) {
        for atoms in [Matrix::new(&values, width)?, Matrix::new(&halves, width)?] {
            let builder = Dictionary::builder(atoms).metric(metric).precision(atoms.precision());
            let is_verbatim = width == 12 || atoms.precision() == Precision::F32;
            let is_lendable = !rig.is_gpu() && metric != Metric::Cosine && is_verbatim;
            assert_eq!(builder.is_lendable(rig.engine()), is_lendable);
            let search = |it: &Dictionary| search_in(rig, it.scorer(5), it, &values[..240 * width]);
            let want = search(&builder.clone().build(rig.engine())?)?;
            assert_same_shortlists(&builder.lend(rig.engine(), search)??, &want);
        }
    }
    Ok(())
}
