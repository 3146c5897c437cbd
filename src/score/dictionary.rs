use std::{fmt, sync::OnceLock};

use super::{Routing, resident::Resident};
use crate::{
    Engine, Error, Matrix, Result, Tensor,
    backend::{Array, Atoms, MatrixView},
    memory::Shape,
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
    pub(super) width: usize,
    pub(super) routing: Routing,
    pub(super) on_device: Option<Resident>,
    pub(super) on_host: Option<Resident>,
    /// Why the device is no longer used.
    pub(super) device_failure: OnceLock<String>,
    pub(super) viewed_atoms: Option<Tensor>,
    pub(super) viewed_bias: Option<Tensor>,
}

impl Dictionary {
    /// The number of atoms, K.
    pub fn atoms(&self) -> usize {
        self.count
    }

    /// The numbers in each atom, P.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Where it has rows from the host scored.
    pub fn routing(&self) -> Routing {
        self.routing
    }

    /// The bytes of all its copies of the atoms, bias and mask, including any tensor that it views.
    pub fn bytes(&self) -> u64 {
        self.on_device.iter().chain(&self.on_host).map(Resident::bytes).sum()
    }

    /// Overwrites atoms in place, from atom `first` on.
    ///
    /// # Errors
    /// [`Error::Shape`] if they are of another width or pass the end; [`Error::Unsupported`] for a
    /// dictionary over a tensor, which is written instead. After [`Error::Device`] or
    /// [`Error::OutOfMemory`] the device's copy may be half written, and is given up.
    pub fn update(&mut self, first: usize, atoms: Matrix<'_>) -> Result<()> {
        if self.viewed_atoms.is_some() {
            return Err(Error::Unsupported(
                "a dictionary over a tensor changes with the tensor".into(),
            ));
        }
        self.require_width("new atoms", atoms.width())?;
        let (rows, count) = (atoms.rows(), self.count);
        if first.checked_add(rows).is_none_or(|end| end > count) {
            return Err(Error::Shape(format!(
                "{rows} atoms from {first} on do not fit among {count}"
            )));
        }
        self.change(|copy| copy.write(first, atoms))
    }

    /// Sets or removes the number that is added to each atom's scores, after the dot product.
    ///
    /// # Errors
    /// [`Error::Shape`] unless there is one for each atom.
    pub fn set_bias(&mut self, bias: Option<&[f32]>) -> Result<()> {
        bias.map_or(Ok(()), |bias| self.require_one_each("bias", bias.len()))?;
        self.replace("bias", bias.map(bytemuck::cast_slice), |atoms| &mut atoms.bias)?;
        self.viewed_bias = None;
        self.on_device.iter_mut().for_each(|copy| copy.atoms.is_bias_viewed = false);
        Ok(())
    }

    /// Sets or removes the mask. An atom for which it is `true` is never chosen.
    ///
    /// # Errors
    /// [`Error::Shape`] unless there is one for each atom.
    pub fn set_mask(&mut self, masked: Option<&[bool]>) -> Result<()> {
        masked.map_or(Ok(()), |masked| self.require_one_each("mask", masked.len()))?;
        let words: Option<Vec<_>> =
            masked.map(|masked| masked.iter().map(|&m| u32::from(m)).collect());
        self.replace("mask", words.as_deref(), |atoms| &mut atoms.mask)
    }

    /// Gives each copy a new word for each atom, once there is memory for all of them.
    fn replace(
        &mut self,
        label: &str,
        words: Option<&[u32]>,
        field: fn(&mut Atoms) -> &mut Option<Array>,
    ) -> Result<()> {
        let upload = |copy: &Option<Resident>| {
            copy.as_ref().zip(words).map(|(copy, words)| copy.per_atom(label, words)).transpose()
        };
        let on_host = upload(&self.on_host)?;
        let on_device = match upload(&self.on_device) {
            Err(error) if self.routing == Routing::Auto => {
                self.lose_device(error).map(|()| None)?
            }
            uploaded => uploaded?,
        };
        for (copy, array) in [(&mut self.on_host, on_host), (&mut self.on_device, on_device)] {
            if let Some(copy) = copy {
                *field(&mut copy.atoms) = array;
            }
        }
        Ok(())
    }

    /// Changes each copy. If the device fails, its copy may be half changed, and so is given up.
    fn change(&mut self, change: impl Fn(&mut Resident) -> Result<()>) -> Result<()> {
        self.on_host.as_mut().map_or(Ok(()), &change)?;
        match self.on_device.as_mut().map(change) {
            Some(Err(error)) => self.lose_device(error),
            None if self.on_host.is_none() => Err(self.missing_device_copy()),
            _ => Ok(()),
        }
    }

    /// Carries on without the device, if the routing allows that.
    pub(super) fn lose_device(&mut self, error: Error) -> Result<()> {
        (self.on_device, self.device_failure) = (None, error.to_string().into());
        if self.routing == Routing::Auto { Ok(()) } else { Err(error) }
    }

    pub(super) fn require_one_each(&self, what: &str, len: usize) -> Result<()> {
        match self.count {
            count if count == len => Ok(()),
            count => Err(Error::Shape(format!("the {what} has {len} entries, for {count} atoms"))),
        }
    }

    pub(crate) fn require_width(&self, what: &str, width: usize) -> Result<()> {
        match self.width {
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

    /// Refuses a search that would go to the queue ahead of an edit that fills what it reads.
    pub(super) fn require_filled(&self, rows: Option<&Tensor>) -> Result<()> {
        self.viewed()?.into_iter().chain(rows).try_for_each(|tensor| tensor.lease.require_filled())
    }

    /// Refuses a search's results if an edit that was to fill what it read has turned out not to have run.
    pub(super) fn require_unbroken(&self, rows: Option<&Tensor>) -> Result<()> {
        let mut read = self.viewed_atoms.iter().chain(&self.viewed_bias).chain(rows);
        read.try_for_each(|tensor| tensor.lease.require_unbroken())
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
            self.count, self.width, self.routing, self.engine
        )
    }
}
