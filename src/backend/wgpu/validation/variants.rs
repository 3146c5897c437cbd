//! Every variant of every shader.

use std::collections::HashSet;

use naga::{
    Module,
    valid::{Capabilities, ModuleInfo, ValidationFlags, Validator},
};

use crate::{
    backend::wgpu::{
        kernel::Kernel,
        memory::Memory,
        product::{Loads, Product, Records},
    },
    hardware::{ProductKernel, Profile},
    numbers::Packing,
    plan::{
        search::{Format, Metric},
        step::slot,
    },
    rules::Family,
};

pub struct Variant {
    pub kernel: Kernel,
    pub source: String,
}

impl Variant {
    /// Panics unless it is valid with no optional capability.
    pub fn validate(&self) -> (Module, ModuleInfo) {
        let Self { kernel, source } = self;
        let module = naga::front::wgsl::parse_str(source)
            .unwrap_or_else(|error| panic!("{kernel:?}\n{}", error.emit_to_string(source)));
        let info = Validator::new(ValidationFlags::all(), Capabilities::empty())
            .validate(&module)
            .unwrap_or_else(|error| panic!("{kernel:?}\n{}", error.emit_to_string(source)));
        (module, info)
    }
}

/// Every way in which `slots` can share bindings, with vector loads and without.
fn memories(slots: &[usize]) -> Vec<Memory> {
    let mut all = vec![[None; slot::COUNT]];
    for &slot in slots {
        let choices = |mut bindings: [Option<u8>; slot::COUNT]| {
            let unused = bindings.iter().flatten().max().map_or(0, |last| last + 1);
            (0..=unused).map(move |binding| {
                bindings[slot] = Some(binding);
                bindings
            })
        };
        all = all.into_iter().flat_map(choices).collect();
    }
    all.into_iter()
        .flat_map(|bindings| {
            [false, true].map(|vector| Memory {
                vector,
                sparse: false,
                bindings,
                packings: Default::default(),
            })
        })
        .collect()
}

/// Those that a device may need for f32 memory that wgfuse allocated.
pub fn common() -> impl Iterator<Item = Kernel> {
    let both = |&product| Kernel::common(product).chain(Kernel::packed(product));
    ProductKernel::ALL.iter().flat_map(both)
}

/// Those of the matrix product.
fn matmuls() -> impl Iterator<Item = Kernel> {
    let products = [16, 32, 64, 128].map(Product::Tiles).into_iter().chain([Product::Registers]);
    let variants = products.flat_map(|product| {
        let all = &[Loads::Along, Loads::Single, Loads::Across]
            [..2 + usize::from(product == Product::Registers)];
        all.iter()
            .flat_map(move |&a| all.iter().map(move |&b| Kernel::Matmul { product, loads: [a, b] }))
    });
    variants.chain([Kernel::AddShares])
}

/// One of each distinct source, for the [sample](super::sample::of) of the kernels.
pub fn sampled() -> Vec<Variant> {
    let mut seen = HashSet::new();
    let profiles = |kernel: Kernel| {
        [Profile::Hardware, Profile::Software]
            .map(|profile| Variant { kernel, source: kernel.source(profile) })
    };
    let all =
        super::sample::of(&Vec::from_iter(common()), kernels()).into_iter().flat_map(profiles);
    all.filter(|variant| seen.insert(variant.source.clone())).collect()
}

fn kernels() -> Vec<Kernel> {
    let mut all: Vec<_> = common().chain(matmuls()).collect();
    all.extend(memories(&[slot::GRADIENT]).into_iter().map(Kernel::Measure));
    for slots in [&[0, 1, 2, 3][..], &[0, 1, 2, 3, slot::RAW_UPDATE]] {
        all.extend(memories(slots).into_iter().map(Kernel::LambMoments));
    }
    all.extend(
        memories(&[slot::GRADIENT, 2, slot::DIRECTION]).into_iter().map(Kernel::MuonMomentum),
    );
    for kernel in common() {
        let Kernel::Update(family, memory) = kernel else { continue };
        let mut slots: Vec<_> =
            (0..slot::COUNT).filter(|&slot| memory.bindings[slot].is_some()).collect();
        for _ in 0..2 {
            all.extend(memories(&slots).into_iter().map(|memory| Kernel::Update(family, memory)));
            slots.push(slot::AVERAGE);
        }
    }
    all.extend(common().flat_map(packed_variants).chain(beginning_averages()));
    all.extend(common().flat_map(other_records));
    all.extend(all.clone().into_iter().filter_map(with_active_rows));
    let mut seen = HashSet::new();
    all.retain(|&kernel| seen.insert(kernel));
    all
}

/// The common kernels, and one of the optimizer's in each packing: between them, every shader file.
pub fn in_every_packing() -> HashSet<Kernel> {
    let update = common().find(|kernel| matches!(kernel, Kernel::Update(..)));
    let dense = update.into_iter().flat_map(packed_variants).chain(beginning_averages());
    let few = |kernel: &Kernel| matches!(kernel.name(), "product_few" | "quantise");
    let dense = dense.chain(common().filter(few).flat_map(other_records));
    let dense = Vec::from_iter(common().chain(dense).chain(matmuls()));
    dense.iter().copied().filter_map(with_active_rows).chain(dense.clone()).collect()
}

/// A kernel that reads atoms, for each format of theirs.
fn other_records(kernel: Kernel) -> impl Iterator<Item = Kernel> {
    let metrics = |packing| {
        [Metric::Dot, Metric::Cosine, Metric::Distance].map(|metric| Format {
            width: 1,
            packing,
            metric,
        })
    };
    let formats = [Packing::F32, Packing::F16, Packing::Bf16].into_iter().flat_map(metrics);
    formats.map(Records::from).filter_map(move |records| match kernel {
        Kernel::Product { product, vector, .. } => {
            Some(Kernel::Product { product, vector, records })
        }
        Kernel::Retry { product, vector, .. } => Some(Kernel::Retry { product, vector, records }),
        Kernel::Rescore { vector, .. } => Some(Kernel::Rescore { vector, records }),
        Kernel::Estimate { product, .. } => {
            Some(Kernel::Estimate { product, is_distance: records.is_distance })
        }
        Kernel::Quantise(_) if !records.is_distance => Some(Kernel::Quantise(records)),
        _ => None,
    })
}

fn with_active_rows(kernel: Kernel) -> Option<Kernel> {
    let memory = Memory { sparse: true, ..kernel.memory()? };
    match kernel {
        Kernel::Measure(_) => Some(Kernel::Measure(memory)),
        Kernel::BeginAverage(_) => Some(Kernel::BeginAverage(memory)),
        Kernel::Update(family, _) if !family.needs_whole_tensors() => {
            Some(Kernel::Update(family, memory))
        }
        _ => None,
    }
}

fn beginning_averages() -> impl Iterator<Item = Kernel> {
    let packings =
        [[Packing::F32; 2], [Packing::F32, Packing::Bits], [Packing::Bf16, Packing::Bits]];
    let all = memories(&[slot::WEIGHTS, slot::AVERAGE, slot::BEGUN]);
    all.into_iter().filter(|memory| memory.count() == 3).flat_map(move |memory| {
        packings.map(|packings| {
            let mut memory = memory;
            [memory.packings[slot::WEIGHTS], memory.packings[slot::BEGUN]] = packings;
            Kernel::BeginAverage(memory)
        })
    })
}

/// Those of the optimizer's packed variants that hold the most: vector loads, f16 gradients, and where they can
/// have them an average, and an f16 copy or else bf16 weights. Each is there with active rows too.
/// The products for f16 and for matrices follow them.
pub fn largest() -> impl Iterator<Item = Kernel> {
    let has = |memory: Memory, slot: usize| memory.packings[slot] == Packing::F16;
    let dense = common().flat_map(packed_variants).filter(move |&kernel| match kernel {
        Kernel::Update(_, memory) => {
            memory.vector
                && has(memory, slot::GRADIENT)
                && (has(memory, slot::COPY) || memory.packings[slot::WEIGHTS].is_packed())
                && memory.bindings[slot::AVERAGE].is_some()
        }
        Kernel::Measure(memory) | Kernel::LambMoments(memory) | Kernel::MuonMomentum(memory) => {
            memory.vector && has(memory, slot::GRADIENT)
        }
        _ => false,
    });
    let dense = dense
        .chain(beginning_averages().filter(|kernel| kernel.memory().is_some_and(|m| m.vector)));
    let is_large = |kernel: &Kernel| {
        matches!(kernel, Kernel::Product { vector: true, records, .. }
            if records.packing == Packing::F16 && (records.has_factors || records.is_distance))
            || matches!(kernel, Kernel::Estimate { is_distance: true, .. })
    };
    let products = common().flat_map(other_records).filter(is_large).chain(matmuls());
    dense.flat_map(|kernel| [Some(kernel), with_active_rows(kernel)]).flatten().chain(products)
}

fn packed_variants(kernel: Kernel) -> Vec<Kernel> {
    match kernel {
        Kernel::Measure(memory) => {
            packed(memory, Family::Lamb, false).map(Kernel::Measure).collect()
        }
        Kernel::LambMoments(memory) => {
            packed(memory, Family::Lamb, false).map(Kernel::LambMoments).collect()
        }
        Kernel::MuonMomentum(memory) => {
            packed(memory, Family::Muon, false).map(Kernel::MuonMomentum).collect()
        }
        Kernel::Update(family, memory) => {
            packed(memory, family, true).map(|memory| Kernel::Update(family, memory)).collect()
        }
        _ => Vec::new(),
    }
}

/// `plain` in every mix of packings. Only the weights and the gradient can share a binding then.
fn packed(plain: Memory, family: Family, updates: bool) -> impl Iterator<Item = Memory> {
    use Packing::{Bf16, F16, F32, I32};
    let states = [[F32; 3], [Bf16; 3], [0, 1, 2].map(|moment| family.bytes(moment))];
    (0..4 * 3 * 3 * 2 * 4).map(move |mix| {
        let (gradient, mix) = ([F32, F16, Bf16, I32][mix % 4], mix / 4);
        let (state, loads) = (mix % 3, mix / 3 % 3);
        // In place of a half copy, the weights themselves may be bf16.
        let (average, copy, weights) =
            (mix / 9 % 2, mix / 18 % 3, if mix < 54 { F32 } else { Bf16 });
        let [m, v, third] = states[state];
        let third = if family == Family::Muon { F32 } else { third };
        let packings = [weights, gradient, m, v, third, F32, [F32, F16, Bf16][copy], F32];
        let mut bound = plain.bindings.map(|binding| binding.is_some());
        (bound[slot::AVERAGE], bound[slot::COPY]) = (updates && average > 0, updates && copy > 0);
        let shared = loads == 2 && bound[slot::WEIGHTS];
        let before = |slot: usize| bound[..slot].iter().filter(|&&bound| bound).count() as u8;
        Memory {
            vector: loads == 0,
            sparse: false,
            bindings: std::array::from_fn(|s| {
                bound[s].then(|| before(s).saturating_sub(shared.into()))
            }),
            packings: std::array::from_fn(|s| if bound[s] { packings[s] } else { F32 }),
        }
    })
}
