use super::{
    Dictionary, Routing,
    resident::{Form, Resident},
};
use crate::{Engine, Error, Matrix, Result, Tensor, memory::Size};

impl Dictionary {
    /// Copies `atoms`, one to a row, with no options.
    ///
    /// # Errors
    /// As [`DictionaryBuilder::build`].
    pub fn new(engine: &Engine, atoms: Matrix<'_>) -> Result<Self> {
        Self::builder(atoms).build(engine)
    }

    /// Starts a dictionary that copies `atoms`.
    pub fn builder(atoms: Matrix<'_>) -> DictionaryBuilder<'_> {
        DictionaryBuilder::new(Values::Copied(atoms))
    }

    /// Starts a dictionary over a tensor of two or more dimensions, with an atom for each first
    /// index. Each search sees the values that the tensor holds by then.
    pub fn over(atoms: &Tensor) -> DictionaryBuilder<'_> {
        DictionaryBuilder::new(Values::Viewed(atoms))
    }
}

/// Sets up a [`Dictionary`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DictionaryBuilder<'a> {
    atoms: Values<'a, Matrix<'a>>,
    bias: Option<Values<'a, &'a [f32]>>,
    mask: Option<&'a [bool]>,
    routing: Option<Routing>,
    cosine: bool,
    screen: bool,
}

#[derive(Clone, Copy, Debug)]
enum Values<'a, T> {
    Copied(T),
    Viewed(&'a Tensor),
}

impl<'a, T> Values<'a, T> {
    fn viewed(self) -> Option<&'a Tensor> {
        if let Self::Viewed(tensor) = self { Some(tensor) } else { None }
    }
}

impl<'a> DictionaryBuilder<'a> {
    fn new(atoms: Values<'a, Matrix<'a>>) -> Self {
        Self { atoms, bias: None, mask: None, routing: None, cosine: false, screen: true }
    }

    /// Adds `bias[k]` to each score of atom `k`, after the dot product.
    pub fn bias(self, bias: &'a [f32]) -> Self {
        Self { bias: Some(Values::Copied(bias)), ..self }
    }

    /// As [`Self::bias`], with whatever a tensor holds at each search.
    pub fn bias_over(self, bias: &'a Tensor) -> Self {
        Self { bias: Some(Values::Viewed(bias)), ..self }
    }

    /// Never chooses an atom for which `masked` is `true`.
    pub fn mask(self, masked: &'a [bool]) -> Self {
        Self { mask: Some(masked), ..self }
    }

    /// Scales atoms and rows to unit length before scoring them. A zero vector scores 0.
    ///
    /// A dictionary over a tensor then keeps a normalised copy of it, which searches renew.
    pub fn cosine(self, cosine: bool) -> Self {
        Self { cosine, ..self }
    }

    /// Chooses where rows from the host are scored.
    pub fn routing(self, routing: Routing) -> Self {
        Self { routing: Some(routing), ..self }
    }

    /// Whether it may keep quantised copies of the atoms, with which to rule most of them out. They
    /// take half the atoms' size on the CPU, and up to three quarters on a GPU. It is on by default,
    /// and changes no bit of any result.
    pub fn screen(self, screen: bool) -> Self {
        Self { screen, ..self }
    }

    /// Puts the atoms where the routing needs them.
    ///
    /// # Errors
    /// [`Error::Shape`] for a bias or mask of the wrong length; [`Error::Tensor`] for a tensor of
    /// the wrong shape or engine; [`Error::Unavailable`] or [`Error::Setting`] for a routing that
    /// cannot be had; [`Error::Limit`]; [`Error::OutOfMemory`].
    pub fn build(self, engine: &Engine) -> Result<Dictionary> {
        let (count, width) = match self.atoms {
            Values::Copied(matrix) => (matrix.rows(), matrix.width()),
            Values::Viewed(tensor) => match (tensor.shape(), Size::of(tensor.shape()).width) {
                (&[count, _, ..], width @ 1..) => (count, width),
                (shape, _) => {
                    return Err(Error::tensor(
                        &tensor.name,
                        format!("of shape {shape:?} is no matrix"),
                    ));
                }
            },
        };
        if u32::try_from(count).is_err() {
            return Err(Error::Limit(format!("{count} atoms cannot be numbered in 32 bits")));
        }
        let (viewed_atoms, viewed_bias) = (self.atoms.viewed(), self.bias.and_then(Values::viewed));
        let [atoms, bias] =
            [viewed_atoms, viewed_bias].map(|tensor| tensor.map(|t| t.on(engine)).transpose());
        let (atoms, bias) = (atoms?, bias?);

        let routing = Routing::resolve(self.routing, engine, atoms.or(bias).is_some())?;
        let mut dictionary = Dictionary {
            engine: engine.clone(),
            count,
            width,
            routing,
            on_device: None,
            on_host: None,
            device_failure: std::sync::OnceLock::new(),
            viewed_atoms: viewed_atoms.cloned(),
            viewed_bias: viewed_bias.cloned(),
        };
        let form = Form { count, width, cosine: self.cosine, screen: self.screen };
        if routing != Routing::Required {
            let host = engine.device().map_or(engine, |device| &device.host);
            dictionary.on_host = Some(Resident::new(host, form, atoms)?);
        }
        if routing != Routing::Off && engine.device().is_some() {
            match Resident::new(engine, form, atoms) {
                Ok(copy) => dictionary.on_device = Some(copy),
                Err(error) => dictionary.lose_device(error)?,
            }
        }

        dictionary.set_mask(self.mask)?;
        if let Some(Values::Copied(bias)) = self.bias {
            dictionary.set_bias(Some(bias))?;
        } else if let Some(bias) = bias {
            dictionary.require_one_each("bias", bias.len())?;
            let copies = dictionary.on_device.iter_mut().chain(&mut dictionary.on_host);
            for copy in copies {
                (copy.atoms.bias, copy.atoms.is_bias_viewed) = (Some(bias.clone()), true);
            }
        }
        if let Values::Copied(matrix) = self.atoms {
            dictionary.update(0, matrix)?;
        }
        Ok(dictionary)
    }
}
