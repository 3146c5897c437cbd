use std::collections::BTreeMap;

use safetensors::Dtype;
use wgpu::BufferUsages;

use super::{
    Checkpoint,
    manifest::{
        self, CHECKSUM, METADATA, Manifest, Membership, NO_AVERAGE, Progress, STEP, VERSION, WEIGHT,
    },
};
use crate::{
    Error, Optimizer, Params, Result,
    backend::{Array, Readback, View},
    io::{Checksum, Outline, WriteAt, little_endian},
    memory::{split, zeroed},
    numbers::Packing,
    optimizer::state::{STATE_SLOTS, kept_in},
    plan::step::{GuardState, LossScale, slot},
    shader::Shared,
    tensor::require_usage,
};

/// An entry of the header takes about as long to write as this many words of data.
const ENTRY_COST: usize = 2000;
/// An average is read this many numbers at a time, each part after its flags.
const PART: usize = 1 << 20;

/// Fetches a checkpoint of all that has been submitted so far.
pub(super) fn fetch(
    optimizer: &Optimizer,
    params: &Params,
    notes: &[(&str, &str)],
) -> Readback<Checkpoint> {
    Readback::start(|| {
        let (plan, views) = Plan::of(optimizer, params, notes)?;
        let work = views.iter().map(|view| view.len).sum::<usize>() + ENTRY_COST * plan.items.len();
        let checkpoint = params.engine().as_backend().read(&views)?.map(move |words| {
            let (manifest, bytes) = plan.write(&mut [Ok(words)].into_iter(), zeroed)?;
            Checkpoint::written(manifest, bytes)
        });
        Ok(checkpoint.handling(work))
    })
}

/// Writes one to a file, a part at a time.
#[cfg(not(target_family = "wasm"))]
pub(super) fn stream(
    optimizer: &Optimizer,
    params: &Params,
    path: &std::path::Path,
    notes: &[(&str, &str)],
) -> Result<()> {
    let (plan, views) = Plan::of(optimizer, params, notes)?;
    let mut file = crate::io::AtomicFile::create(path)?;
    if file.is_stream() {
        // The checksum comes before the data, and a pipe cannot be rewound.
        file.append(fetch(optimizer, params, notes).wait()?.as_bytes())?;
        return file.commit();
    }
    let mut batches = params.engine().as_backend().read_in_batches(&views);
    plan.write(&mut batches, |_| Ok(file))?.1.commit()
}

impl Plan {
    /// Also gives the memory to read: the guard, the counts, then each array in the plan's order.
    fn of(
        optimizer: &Optimizer,
        params: &Params,
        notes: &[(&str, &str)],
    ) -> Result<(Self, Vec<View>)> {
        optimizer.require_own(params)?;
        let Optimizer { model, settings, states, guard, counts, .. } = optimizer;
        let (mut tensors, mut items) = (BTreeMap::new(), BTreeMap::new());
        for (tensor, (entry, state)) in model.entries.iter().zip(states).enumerate() {
            require_usage(&entry.weights, &entry.name, BufferUsages::COPY_SRC)?;
            let membership = Membership {
                group: settings.groups[state.group].name.clone(),
                frozen: state.frozen,
                has_state: state.allocated,
                weights: entry.weights.packing.precision(),
                gradient: entry.gradient.packing.precision(),
            };
            tensors.insert(entry.name.clone(), membership);

            let kept = STATE_SLOTS.filter_map(|slot| {
                let begun = state.arrays[slot::BEGUN].as_ref().filter(|_| slot == slot::AVERAGE);
                Some((kept_in(settings, state.group, slot)?.0, state.arrays[slot].as_ref()?, begun))
            });
            for (kind, array, begun) in kept.chain([(WEIGHT, &entry.weights, None)]) {
                let (dtype, shape) = match array.packing {
                    Packing::F32 => (Dtype::F32, entry.shape.clone()),
                    Packing::Bf16 => (Dtype::BF16, entry.shape.clone()),
                    _ => (Dtype::U8, manifest::blocks_shape(&entry.shape).into()),
                };
                let (source, views) = match begun {
                    None => (Source::Words(array.len()), array.views().to_vec()),
                    Some(begun) => {
                        (Source::Average(array.len(), begun.packing), flagged(array, begun))
                    }
                };
                items.insert(
                    manifest::key(kind, &entry.name),
                    (Item { dtype, shape, source }, views),
                );
            }
            let source = Source::Count { tensor, group: state.group };
            let item = Item { dtype: Dtype::I64, shape: Vec::new(), source };
            items.insert(manifest::key(STEP, &entry.name), (item, Vec::new()));
        }
        let sum = Item { dtype: Dtype::I64, shape: Vec::new(), source: Source::Checksum };
        items.insert(CHECKSUM.into(), (sum, Vec::new()));

        let mut views = vec![guard.clone(), counts.clone()];
        views.extend(items.values().flat_map(|(_, views)| views).cloned());
        let mut manifest = Manifest {
            version: VERSION,
            settings: settings.clone(),
            progress: Progress::default(),
            tensors,
            notes: BTreeMap::new(),
        };
        manifest.notes.extend(notes.iter().map(|&(key, text)| (key.into(), text.into())));
        let items = items.into_iter().map(|(name, (item, _))| (name, item)).collect();
        Ok((Self { manifest, items }, views))
    }
}

/// Each part of an average, after that part of its flags.
fn flagged(average: &Array, begun: &Array) -> Vec<View> {
    let mut views = Vec::new();
    for part in split(0..average.len(), PART) {
        let flags = begun.slice(begun.packing.words(part.start)..begun.packing.words(part.end));
        views.extend(flags.views().iter().chain(average.slice(part).views()).cloned());
    }
    views
}

/// All of a checkpoint but what is in the engine's memory.
struct Plan {
    manifest: Manifest,
    /// In the order of their names, which is the checksum's.
    items: Vec<(String, Item)>,
}

/// A tensor of the file.
struct Item {
    dtype: Dtype,
    shape: Vec<usize>,
    source: Source,
}

enum Source {
    /// So many of the next words that are read.
    Words(usize),
    /// So many numbers, as [`flagged`] reads them with flags of this packing.
    Average(usize, Packing),
    Count {
        tensor: usize,
        group: usize,
    },
    Checksum,
}

impl Plan {
    /// Writes the words that are read into a file that `create` makes, given its length.
    fn write<F: WriteAt>(
        self,
        batches: &mut dyn Iterator<Item = Result<Vec<u32>>>,
        create: impl FnOnce(usize) -> Result<F>,
    ) -> Result<(Manifest, F)> {
        let Self { mut manifest, items } = self;
        let mut words = Words { batches, batch: Vec::new(), used: 0 };
        let head = words.collect(GuardState::WORDS + 2 * manifest.tensors.len())?;
        let GuardState { scale, streak, applied, skipped, .. } = GuardState::from_words(&head);
        LossScale::fixed(scale.into()).validate().map_err(|_| {
            Error::setting(
                "loss_scale",
                format!("has been set to {scale}: set a valid one before saving"),
            )
        })?;
        // Steps that were recorded under an earlier policy may have counted past this one's interval.
        let growth_tracker = streak.min(manifest.settings.guard.loss_scale.growth_interval - 1);
        manifest.progress = Progress { loss_scale: scale.into(), growth_tracker, applied, skipped };
        let counts = head[GuardState::WORDS..].as_chunks().0;

        let text = manifest.text();
        let tensors = items.iter().map(|(name, item)| (name.as_str(), item.dtype, &*item.shape));
        let outline = Outline::new(&Vec::from_iter(tensors), (METADATA, &text))?;
        let (mut file, mut sum, mut sum_at) =
            (create(outline.len)?, Checksum::new(text.as_bytes()), 0);
        file.write_at(0, &outline.header)?;
        for ((name, item), mut place) in items.iter().zip(outline.places) {
            if let Source::Checksum = item.source {
                sum_at = place.start;
                continue;
            }
            sum.add(name.as_bytes());
            let mut put = |words: &[u32]| {
                // The last word of an odd number of halves is half padding.
                let (start, bytes) = (place.start, little_endian(words));
                let bytes = &bytes[..bytes.len().min(place.len())];
                place.start += bytes.len();
                sum.add(bytes);
                file.write_at(start, bytes)
            };
            match item.source {
                Source::Words(len) => words.take(len, &mut put)?,
                Source::Average(len, packing) => {
                    for part in split(0..len, PART) {
                        let flags = words.collect(packing.words(part.len()))?;
                        let mut average = words.collect(part.len())?;
                        if flags.iter().any(|&word| word != u32::MAX) {
                            let flags = average.iter_mut().zip(packing.unpack(&flags, part.len()));
                            flags
                                .filter(|(_, flag)| flag.to_bits() == 0)
                                .for_each(|(x, _)| *x = NO_AVERAGE);
                        }
                        put(&average)?;
                    }
                }
                Source::Count { tensor, group } => {
                    put(&[manifest.settings.groups[group].count(counts[tensor]), 0])?;
                }
                Source::Checksum => {}
            }
        }
        file.write_at(sum_at, &sum.finish().to_le_bytes())?;
        manifest.settings.groups.iter_mut().for_each(|group| group.epoch = 0);
        Ok((manifest, file))
    }
}

/// Batches of words, as one sequence.
struct Words<'a> {
    batches: &'a mut dyn Iterator<Item = Result<Vec<u32>>>,
    batch: Vec<u32>,
    used: usize,
}

impl Words<'_> {
    /// The next `len`.
    fn collect(&mut self, len: usize) -> Result<Vec<u32>> {
        let mut words = Vec::with_capacity(len);
        self.take(len, &mut |run| {
            words.extend_from_slice(run);
            Ok(())
        })?;
        Ok(words)
    }

    /// Hands over the next `len`, in one run or several.
    fn take(&mut self, mut len: usize, each: &mut dyn FnMut(&[u32]) -> Result<()>) -> Result<()> {
        while len > 0 {
            if self.used == self.batch.len() {
                (self.batch, self.used) = (self.batches.next().expect("all were read")?, 0);
            }
            let run = len.min(self.batch.len() - self.used);
            each(&self.batch[self.used..][..run])?;
            (self.used, len) = (self.used + run, len - run);
        }
        Ok(())
    }
}
