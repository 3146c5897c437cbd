use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use super::{
    Routing,
    barred::{Barred, Bits},
    id_map::IdMap,
    resident::{Form, Resident},
    row_lists::RowLists,
};
use crate::{
    Engine, Error, Matrix, Metric, Precision, Result, Tensor,
    backend::{Array, MatrixView},
    memory::Shape,
    plan::search::Format,
};

/// Atoms that stay in an engine's memory, to be searched again and again. They are sharded over as
/// many buffers as the device's limits call for.
///
/// ```
/// use wgfuse::{Dictionary, Engine, Matrix, Scorer};
///
/// let atoms = Matrix::new(&[3.0, 0.0, 0.0, 0.5, 1.0, 1.0], 2)?;
/// let mut dictionary = Dictionary::builder(atoms).cosine(true).build(&Engine::cpu())?;
/// dictionary.set_mask(Some(&[false, false, true]))?;
/// let best = Scorer::by_value(3).search_row(&dictionary, &[0.0, 8.0])?;
/// assert!(best.row(0).eq([(1, 1.0), (0, 0.0)]));
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub struct Dictionary {
    pub(super) engine: Engine,
    pub(super) count: usize,
    pub(super) format: Format,
    pub(super) routing: Routing,
    pub(super) on_device: Option<Resident>,
    pub(super) on_host: Option<Resident>,
    /// Why the device is no longer used.
    pub(super) device_failure: Arc<OnceLock<String>>,
    pub(super) viewed_atoms: Option<Tensor>,
    pub(super) viewed_bias: Option<Tensor>,
    pub(super) barred: Arc<Barred>,
    /// Checks the file that it is mapped from.
    pub(super) verify_origin: Option<Arc<dyn Fn() -> Result<()> + Send + Sync>>,
    pub(super) ids: Option<Arc<IdMap>>,
    /// JSON, which is never empty.
    pub(super) metadata: Option<Arc<str>>,
    /// If it is a filter's view of another dictionary, what the filter has made of it.
    pub(super) narrowed: Option<Narrowed>,
}

/// What a filter has made of a view.
#[derive(Clone)]
pub(super) struct Narrowed {
    /// The atoms that it allows all rows, unless the dictionary's own mask says as much.
    pub allowed: Option<Arc<Bits>>,
    /// Each atom's, as the kernels take them.
    pub thresholds: Option<Arc<[f32]>>,
    pub lists: Option<Arc<RowLists>>,
}

impl Dictionary {
    /// With each copy that the routing calls for, as `copy` makes it.
    pub(super) fn assemble(
        engine: &Engine,
        Form { count, format, .. }: Form,
        routing: Routing,
        copy: &mut dyn FnMut(&Engine) -> Result<Resident>,
    ) -> Result<Self> {
        let mut dictionary = Self {
            engine: engine.clone(),
            count,
            format,
            routing,
            on_device: None,
            on_host: None,
            device_failure: Arc::default(),
            viewed_atoms: None,
            viewed_bias: None,
            barred: Arc::default(),
            verify_origin: None,
            ids: None,
            metadata: None,
            narrowed: None,
        };
        if routing != Routing::Off && engine.device().is_some() {
            match copy(engine) {
                Ok(copy) => dictionary.on_device = Some(copy),
                Err(error) => dictionary.lose_device(error)?,
            }
        }
        if routing != Routing::Required {
            dictionary.on_host = Some(copy(engine.device().map_or(engine, |device| &device.host))?);
        }
        Ok(dictionary)
    }

    /// Another handle to the same memory, for as long as this one does not change.
    pub(super) fn share(&self) -> Self {
        Self {
            engine: self.engine.clone(),
            on_device: self.on_device.clone(),
            on_host: self.on_host.clone(),
            device_failure: self.device_failure.clone(),
            viewed_atoms: self.viewed_atoms.clone(),
            viewed_bias: self.viewed_bias.clone(),
            barred: self.barred.clone(),
            verify_origin: self.verify_origin.clone(),
            ids: self.ids.clone(),
            metadata: self.metadata.clone(),
            narrowed: self.narrowed.clone(),
            ..*self
        }
    }

    /// The number of atoms, K, with any that were [removed](Self::remove).
    pub fn atoms(&self) -> usize {
        self.count
    }

    /// The numbers in each atom, P.
    pub fn width(&self) -> usize {
        self.format.width
    }

    /// How it scores.
    pub fn metric(&self) -> Metric {
        self.format.metric
    }

    /// How its atoms are stored.
    pub fn precision(&self) -> Precision {
        self.format.packing.precision()
    }

    /// Where it has rows from the host scored.
    pub fn routing(&self) -> Routing {
        self.routing
    }

    /// The bytes of all its copies of the atoms, bias and mask, including any tensor that it views; and of its ids.
    pub fn bytes(&self) -> u64 {
        self.copies().map(Resident::bytes).chain(self.ids.as_deref().map(IdMap::bytes)).sum()
    }

    /// Overwrites atoms in place, from atom `first` on.
    ///
    /// # Errors
    /// [`Error::Shape`] if they are of another width or pass the end; [`Error::Limit`] for a number
    /// too large for its precision; [`Error::Unsupported`] for a
    /// dictionary over a tensor, which is written instead. After [`Error::Device`] or
    /// [`Error::OutOfMemory`] the device's copy may be half written, and is given up.
    pub fn update(&mut self, first: usize, atoms: Matrix<'_>) -> Result<()> {
        self.require_writable(atoms)?;
        let (rows, count) = (atoms.rows(), self.count);
        if first.checked_add(rows).is_none_or(|end| end > count) {
            return Err(Error::Shape(format!(
                "{rows} atoms from {first} on do not fit among {count}"
            )));
        }
        self.change(&|copy| copy.write(first, atoms))
    }

    /// Sets or removes the number that is added to each atom's scores, after the dot product.
    ///
    /// # Errors
    /// [`Error::Shape`] unless there is one for each atom; [`Error::Setting`] for distances, which
    /// take none.
    pub fn set_bias(&mut self, bias: Option<&[f32]>) -> Result<()> {
        bias.map_or(Ok(()), |bias| self.require_bias(bias.len()))?;
        self.replace(&|copy| copy.set_bias(bias.map(bytemuck::cast_slice)))?;
        self.viewed_bias = None;
        Ok(())
    }

    /// Has its copies read a tensor's bias at each search.
    pub(super) fn view_bias(&mut self, bias: &Array) -> Result<()> {
        self.require_bias(bias.len())?;
        self.replace(&|copy| {
            (copy.atoms.bias, copy.atoms.is_bias_viewed) = (Some(bias.clone()), true);
            Ok(())
        })
    }

    /// Sets or removes the mask. An atom for which it is `true` is never chosen.
    ///
    /// # Errors
    /// [`Error::Shape`] unless there is one for each atom.
    pub fn set_mask(&mut self, masked: Option<&[bool]>) -> Result<()> {
        masked.map_or(Ok(()), |masked| self.require_one_each("mask", masked.len()))?;
        let masked = Bits::of_flags(masked.unwrap_or_default());
        self.bar(Barred { masked, removed: self.barred.removed.clone() })
    }

    pub(super) fn bar(&mut self, barred: Barred) -> Result<()> {
        let mask = barred.mask(self.count);
        self.replace(&|copy| copy.set_mask(mask.as_deref()))?;
        self.barred = Arc::new(barred);
        Ok(())
    }

    /// The one on the host comes first.
    pub(super) fn copies(&self) -> impl Iterator<Item = &Resident> {
        self.on_host.iter().chain(&self.on_device)
    }

    /// Gives each copy new arrays, once there is memory for all of them.
    pub(super) fn replace(&mut self, renew: &dyn Fn(&mut Resident) -> Result<()>) -> Result<()> {
        let renewed = |copy: &Option<Resident>| {
            copy.clone().map(|mut copy| renew(&mut copy).map(|()| copy)).transpose()
        };
        let on_host = renewed(&self.on_host)?;
        match renewed(&self.on_device) {
            Err(error) if self.routing == Routing::Auto => self.lose_device(error)?,
            on_device => self.on_device = on_device?,
        }
        self.on_host = on_host;
        Ok(())
    }

    /// Changes each copy. If the device fails, its copy may be half changed, and so is given up.
    pub(super) fn change(&mut self, change: &dyn Fn(&mut Resident) -> Result<()>) -> Result<()> {
        self.on_host.as_mut().map_or(Ok(()), change)?;
        match self.on_device.as_mut().map(change) {
            Some(Err(error)) => self.lose_device(error),
            None if self.on_host.is_none() => Err(self.missing_device_copy()),
            _ => Ok(()),
        }
    }

    /// Carries on without the device, if the routing allows that.
    pub(super) fn lose_device(&mut self, error: Error) -> Result<()> {
        (self.on_device, self.device_failure) = (None, Arc::new(error.to_string().into()));
        if self.routing == Routing::Auto { Ok(()) } else { Err(error) }
    }

    pub(super) fn require_numbers(count: usize) -> Result<()> {
        let refuse = |_| Error::limit(format!("{count} atoms cannot be numbered in 32 bits"));
        u32::try_from(count).map(drop).map_err(refuse)
    }

    pub(super) fn require_writable(&self, atoms: Matrix<'_>) -> Result<()> {
        match self.viewed_atoms {
            Some(_) => {
                Err(Error::Unsupported("a dictionary over a tensor changes with the tensor".into()))
            }
            None => self.require_storable(atoms),
        }
    }

    pub(super) fn require_storable(&self, atoms: Matrix<'_>) -> Result<()> {
        self.require_width("new atoms", atoms.width())?;
        self.format.require_in_range(atoms)
    }

    pub(super) fn require_whole(&self, to_be: &str) -> Result<()> {
        match self.narrowed.is_some() {
            true => Err(Error::Unsupported(format!("a filtered dictionary cannot be {to_be}"))),
            false => Ok(()),
        }
    }

    fn require_bias(&self, len: usize) -> Result<()> {
        match self.format.metric {
            Metric::Distance => Err(Error::setting("bias", "cannot be added to distances")),
            _ => self.require_one_each("bias", len),
        }
    }

    pub(super) fn require_one_each(&self, what: &str, len: usize) -> Result<()> {
        match self.count {
            count if count == len => Ok(()),
            count => Err(Error::Shape(format!("the {what} has {len} entries, for {count} atoms"))),
        }
    }

    pub(crate) fn require_width(&self, what: &str, width: usize) -> Result<()> {
        match self.format.width {
            ours if ours == width => Ok(()),
            ours => Err(Error::Shape(format!(
                "the {what} have width {width}, but the atoms have width {ours}"
            ))),
        }
    }

    /// A tensor as rows to search: one for each first index, or just one if it has one dimension.
    pub(super) fn rows_of(&self, tensor: &Tensor) -> Result<MatrixView> {
        let shape = Shape::of(tensor.shape());
        let (rows, width) =
            if tensor.shape().len() < 2 { (1, shape.len()) } else { (shape.rows, shape.width) };
        self.require_width("rows", width)?;
        Ok(MatrixView::new(tensor.on(&self.engine)?.clone(), rows, width))
    }

    /// The tensors that it views, or an error if one has moved.
    pub(super) fn viewed(&self) -> Result<Vec<&Tensor>> {
        self.viewed_atoms
            .iter()
            .chain(&self.viewed_bias)
            .map(|tensor| tensor.current().map(|_| tensor))
            .collect()
    }
}

impl fmt::Debug for Dictionary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Dictionary({}×{}, {:?} on {})",
            self.count,
            self.width(),
            self.routing,
            self.engine
        )
    }
}
