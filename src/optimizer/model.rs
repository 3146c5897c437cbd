//! A list of tensors and their memory. It never changes; an edit makes a new one.

use std::collections::HashMap;

use crate::{
    Engine, Error, Precision, Result,
    backend::{Array, Buffer, Op, Placement, find_overlap, host::HostBuffer},
    memory::{Arena, Size},
    numbers::Packing,
    tensor::{BufferRange, Followers, Lease, Tensor, checked_len},
};

/// Whose memory a tensor is in.
#[derive(Clone, Debug)]
pub(super) enum Home {
    Arena,
    /// The caller's buffers: the weights', then the gradient's.
    Buffers(Box<[BufferRange; 2]>),
    Slices,
}

impl Home {
    pub fn buffers(weights: impl Into<BufferRange>, gradient: impl Into<BufferRange>) -> Self {
        Self::Buffers(Box::new([weights.into(), gradient.into()]))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Declaration {
    pub name: String,
    pub shape: Vec<usize>,
    pub home: Home,
    pub weights: Precision,
    pub gradient: Precision,
}

impl Declaration {
    /// Its number of elements, once its shape and precisions have been checked.
    pub fn checked_len(&self) -> Result<usize> {
        let in_slices = matches!(self.home, Home::Slices);
        let (role, precision) = match (self.weights, self.gradient) {
            (Precision::F32, Precision::F32) => return checked_len(&self.name, &self.shape),
            (Precision::F32 | Precision::Bf16, gradient)
                if !in_slices && gradient != Precision::Int8 =>
            {
                return checked_len(&self.name, &self.shape);
            }
            (Precision::F32, gradient) | (Precision::Bf16, gradient @ Precision::Int8) => {
                ("a gradient", gradient)
            }
            (weights, _) => ("weights", weights),
        };
        let place = if in_slices { " in a slice" } else { "" };
        Err(Error::tensor(&self.name, format!("cannot have {role} of {precision}{place}")))
    }
}

pub(super) struct Entry {
    pub name: String,
    pub shape: Vec<usize>,
    pub home: Home,
    pub weights: Array,
    pub gradient: Array,
}

impl Entry {
    pub fn size(&self) -> Size {
        Size::of(&self.shape)
    }

    /// In elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn declaration(&self) -> Declaration {
        let (name, shape, home) = (self.name.clone(), self.shape.clone(), self.home.clone());
        let [weights, gradient] =
            [&self.weights, &self.gradient].map(|array| array.packing.precision());
        Declaration { name, shape, home, weights, gradient }
    }
}

pub(super) struct Model {
    pub engine: Engine,
    pub placement: Placement,
    pub entries: Vec<Entry>,
    pub lease: Lease,
    pub followers: Followers,
    index: HashMap<String, usize>,
}

impl Model {
    pub fn new(
        engine: &Engine,
        placement: Placement,
        declarations: Vec<Declaration>,
    ) -> Result<Self> {
        if placement.huge_pages {
            engine.require_host("huge_pages")?;
        }
        let (mut entries, mut index) = (Vec::new(), HashMap::new());
        for declaration in declarations {
            if index.insert(declaration.name.clone(), entries.len()).is_some() {
                return Err(Error::tensor(&declaration.name, "is declared twice"));
            }
            let len = declaration.checked_len()?;
            let Declaration { name, shape, home, weights, gradient } = declaration;
            let packings = [weights, gradient].map(Packing::from);
            let [weights, gradient]: [Array; 2] = match &home {
                Home::Arena => Default::default(),
                Home::Buffers(ranges) => [
                    ranges[0].array(engine, &name, "weights", packings[0].words(len))?,
                    ranges[1].array(engine, &name, "gradient", packings[1].words(len))?,
                ],
                Home::Slices => {
                    engine.require_host("a tensor in the caller's slices")?;
                    if len as u64 > Arena::MAX_WORDS {
                        return Err(Error::tensor(&name, "is over 1 TiB"));
                    }
                    [(); 2].map(|()| Buffer::Host(HostBuffer::vacant(len)).whole().into())
                }
            };
            let (weights, gradient) = (weights.packed(packings[0]), gradient.packed(packings[1]));
            entries.push(Entry { name, shape, home, weights, gradient });
        }
        refuse_overlaps(entries.iter().flat_map(|entry| {
            [("weights", &entry.weights), ("gradient", &entry.gradient)]
                .map(|(role, array)| ((&*entry.name, role), array, true))
        }))?;

        let owned: Vec<_> = entries.iter_mut().filter(|e| matches!(e.home, Home::Arena)).collect();
        let sizes: Vec<_> =
            owned.iter().map(|entry| entry.size().packed(entry.weights.packing)).collect();
        let weights = Array::arena(engine.as_backend(), "weights", &sizes, placement)?;
        let sizes: Vec<_> =
            owned.iter().map(|entry| entry.size().packed(entry.gradient.packing)).collect();
        let gradients = Array::arena(engine.as_backend(), "gradients", &sizes, placement)?;
        for (entry, arrays) in owned.into_iter().zip(weights.into_iter().zip(gradients)) {
            (entry.weights, entry.gradient) = arrays;
        }
        let (lease, followers) = Default::default();
        Ok(Self { engine: engine.clone(), placement, entries, lease, followers, index })
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        self.index.get(name).copied().ok_or_else(|| Error::UnknownTensor(name.into()))
    }

    pub fn find_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<usize>> {
        names.into_iter().map(|name| self.find(name.as_ref())).collect()
    }

    /// Runs some operations at once, with no submit if there are none.
    pub fn run(&self, ops: &[Op]) -> Result<()> {
        if ops.is_empty() { Ok(()) } else { self.engine.as_backend().run(ops, None) }
    }

    /// A handle to one of the arrays that have the shape of tensor `index`.
    pub fn handle(&self, index: usize, array: &Array, lease: &Lease) -> Tensor {
        let Entry { name, shape, .. } = &self.entries[index];
        Tensor {
            lease: lease.clone(),
            ..Tensor::over(&self.engine, name, shape.clone(), array.clone())
        }
    }
}

/// Fails if an array that is written shares a byte with another. Each comes after its tensor and
/// role, and before whether it is written.
pub(super) fn refuse_overlaps<'a>(
    arrays: impl Iterator<Item = ((&'a str, &'a str), &'a Array, bool)>,
) -> Result<()> {
    let views = arrays.flat_map(|(label, array, is_written)| {
        array.views().iter().map(move |view| (label, view, is_written))
    });
    find_overlap(views).map_or(Ok(()), |[(other, other_role), (name, role)]| {
        Err(Error::tensor(
            name,
            format!("has its {role} overlapping the {other_role} of {other:?}"),
        ))
    })
}
