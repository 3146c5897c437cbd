//! A covering sample of the kernels, since checking all their variants takes minutes.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

use crate::backend::wgpu::kernel::Kernel;

/// The `common` kernels, and enough of the others that any two options appear with every pair of
/// values that they have in `kernels`. If `WGFUSE_EXHAUSTIVE` is set, all of them.
pub fn of(common: &[Kernel], mut kernels: Vec<Kernel>) -> Vec<Kernel> {
    if std::env::var_os("WGFUSE_EXHAUSTIVE").is_some() {
        return kernels;
    }
    // Neighbours differ in one option, so a fixed shuffle covers the pairs with far fewer.
    kernels.sort_by_cached_key(hash);
    let mut sample = with_new_pairs(common, kernels);
    // Many of the early choices are covered by the later ones.
    sample.reverse();
    [common, &with_new_pairs(common, sample)].concat()
}

fn with_new_pairs(common: &[Kernel], mut kernels: Vec<Kernel>) -> Vec<Kernel> {
    let mut seen = HashSet::<_>::from_iter(common.iter().copied().flat_map(pairs));
    kernels.retain(|&kernel| {
        let before = seen.len();
        seen.extend(pairs(kernel));
        seen.len() > before
    });
    kernels
}

fn pairs(kernel: Kernel) -> Vec<[u64; 2]> {
    let options = options(kernel);
    let with_later = |(index, &first)| options[index..].iter().map(move |&second| [first, second]);
    options.iter().enumerate().flat_map(with_later).collect()
}

/// A hash of each option's name and value.
fn options(kernel: Kernel) -> Vec<u64> {
    let (stage, memory) = match kernel {
        Kernel::Measure(memory) => (hash(&"measure"), memory),
        Kernel::LambMoments(memory) => (hash(&"moments"), memory),
        Kernel::MuonMomentum(memory) => (hash(&"momentum"), memory),
        Kernel::Update(family, memory) => (hash(&("update", family)), memory),
        Kernel::BeginAverage(memory) => (hash(&"begin"), memory),
        Kernel::Product { product, vector, records } => {
            let loads = hash(&(records.packing, records.has_factors));
            return vec![hash(&(product, records.is_distance)), hash(&vector), loads];
        }
        Kernel::Matmul { product, loads } => {
            return vec![
                hash(&("matmul", product)),
                hash(&("a", loads[0])),
                hash(&("b", loads[1])),
            ];
        }
        // Each of its options is covered among the products.
        Kernel::Retry { records, .. } => return vec![hash(&("retry", records.is_distance))],
        Kernel::Rescore { records, .. } => return vec![hash(&("rescore", records))],
        _ => return vec![hash(&kernel)],
    };
    let bindings = memory.bindings.iter().enumerate().map(|slot| hash(&("binding", slot)));
    let packings = memory.packings.iter().enumerate().map(|slot| hash(&("packing", slot)));
    [stage, hash(&("vector", memory.vector)), hash(&("sparse", memory.sparse))]
        .into_iter()
        .chain(bindings)
        .chain(packings)
        .collect()
}

fn hash(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
