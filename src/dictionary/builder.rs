use std::sync::Arc;

use super::{
    Dictionary, Routing,
    id_map::IdMap,
    ids::require_one_id_each,
    resident::{Form, Resident},
};
use crate::{
    Engine, Error, Matrix, Metric, Precision, Result, Tensor,
    backend::{
        Array, Atoms, Buffer,
        host::{HostBuffer, Loan, Words, lend},
    },
    memory::Size,
    plan::search::Format,
};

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
    ids: Option<&'a [u64]>,
    routing: Option<Routing>,
    metric: Metric,
    precision: Precision,
    screen: bool,
    is_brief: bool,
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
        Self {
            atoms,
            bias: None,
            mask: None,
            ids: None,
            routing: None,
            metric: Metric::Dot,
            precision: Precision::F32,
            screen: true,
            is_brief: false,
        }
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

    /// Gives each atom an [id](Dictionary::ids) of the caller's own, up to [`Dictionary::MAX_ID`].
    pub fn ids(self, ids: &'a [u64]) -> Self {
        Self { ids: Some(ids), ..self }
    }

    /// Chooses how rows and atoms are scored. The default is the dot product.
    ///
    /// For the cosine, a dictionary over a tensor keeps a normalised copy of it, which searches renew.
    pub fn metric(self, metric: Metric) -> Self {
        Self { metric, ..self }
    }

    /// Sets the [metric](Self::metric) to the cosine, or else to the dot product.
    pub fn cosine(self, cosine: bool) -> Self {
        self.metric(if cosine { Metric::Cosine } else { Metric::Dot })
    }

    /// Stores the atoms in f16 or bf16, for half the memory. The default is f32, whatever they come in.
    ///
    /// Wider numbers are rounded to the nearest. For the cosine, a very short atom is first scaled up,
    /// so that it keeps its direction. The stored numbers are scored in f32.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Chooses where rows from the host are scored.
    pub fn routing(self, routing: Routing) -> Self {
        Self { routing: Some(routing), ..self }
    }

    /// Whether it may keep quantised copies of the atoms, with which to rule most of them out. They
    /// take 2 bytes for each number on the CPU, and up to 3 on a GPU, and are made once searches will
    /// gain by them. It is on by default, and changes no result, except that wgpu's driver may round a
    /// score's last bits differently.
    pub fn screen(self, screen: bool) -> Self {
        Self { screen, ..self }
    }

    /// Says that it will be searched for only so many rows in all. If they are few, it makes no screen,
    /// and stays on the host unless the GPU was asked for.
    pub fn for_rows(self, rows: usize) -> Self {
        /// Fewer than this repay neither quantising the atoms nor copying them to a GPU.
        const FEW: usize = 200;
        Self { is_brief: rows < FEW, ..self }
    }

    /// Whether [`Self::lend`] would read the atoms where they lie. They must be searched on the host, by
    /// the dot product or by distance, and lie row by row in the dictionary's precision. Halves need
    /// a width that is a multiple of 4.
    pub fn is_lendable(&self, engine: &Engine) -> bool {
        self.records_in_place(engine).is_some()
    }

    /// Builds it for the length of one call, without copying the atoms [if it can](Self::is_lendable).
    ///
    /// ```
    /// use wgfuse::{Dictionary, Engine, Matrix};
    ///
    /// let (atoms, row) = (Matrix::new(&[2.0, 5.0, 3.0], 1)?, Matrix::new(&[1.0], 1)?);
    /// let best = Dictionary::builder(atoms).for_rows(1).lend(&Engine::auto()?, |it| it.search(row, 1))??;
    /// assert_eq!(best.atoms(), [1]);
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Self::build`].
    pub fn lend<T>(self, engine: &Engine, body: impl FnOnce(&Dictionary) -> T) -> Result<T> {
        let Some(words) = self.records_in_place(engine) else {
            return Ok(body(&self.build(engine)?));
        };
        let buffer = HostBuffer::vacant(words.len());
        let records = Buffer::Host(buffer.clone()).whole().into();
        let loan = Loan { buffer, words: Words::Shared(words) };
        lend(vec![loan], || Ok(body(&self.build_on(engine, Some(records))?)))
    }

    fn records_in_place(&self, engine: &Engine) -> Option<&'a [u32]> {
        let Values::Copied(atoms) = self.atoms else { return None };
        let format = self.format(atoms.width());
        let is_verbatim = self.metric != Metric::Cosine
            && format.packing.room(format.words()) == format.width
            && self.resolved_routing(engine).is_ok_and(|routing| routing == Routing::Off);
        atoms.words_in_place(format.packing).filter(|words| is_verbatim && !words.is_empty())
    }

    fn format(&self, width: usize) -> Format {
        Format { width, packing: self.precision.into(), metric: self.metric }
    }

    fn resolved_routing(&self, engine: &Engine) -> Result<Routing> {
        let views_tensors = self.atoms.viewed().or(self.bias.and_then(Values::viewed)).is_some();
        Ok(match Routing::resolve(self.routing, engine, views_tensors)? {
            Routing::Auto if self.is_brief => Routing::Off,
            routing => routing,
        })
    }

    /// Puts the atoms where the routing needs them.
    ///
    /// # Errors
    /// [`Error::Shape`] for a bias, a mask or ids of the wrong length; [`Error::Tensor`] for a tensor of
    /// the wrong shape or engine; [`Error::Unavailable`] for a routing that cannot be had;
    /// [`Error::Setting`] for an id that is repeated or too large, or settings that contradict each other; [`Error::Limit`], also for a
    /// number too large for the precision; [`Error::OutOfMemory`].
    pub fn build(self, engine: &Engine) -> Result<Dictionary> {
        self.build_on(engine, None)
    }

    /// With the atoms' records in `lent`, if they are anywhere yet.
    fn build_on(self, engine: &Engine, lent: Option<Array>) -> Result<Dictionary> {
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
        Dictionary::require_numbers(count)?;
        match (self.precision, self.atoms) {
            (Precision::F32, _) | (Precision::F16 | Precision::Bf16, Values::Copied(_)) => {}
            (_, Values::Copied(_)) => {
                return Err(Error::setting("precision", "of atoms must be f32, f16 or bf16"));
            }
            _ => {
                return Err(Error::setting(
                    "precision",
                    "must be f32 for a dictionary over a tensor",
                ));
            }
        }
        let (viewed_atoms, viewed_bias) = (self.atoms.viewed(), self.bias.and_then(Values::viewed));
        let [atoms, bias] =
            [viewed_atoms, viewed_bias].map(|tensor| tensor.map(|t| t.on(engine)).transpose());
        let (atoms, bias) = (atoms?, bias?);

        let ids = self.ids.map(|ids| require_one_id_each(ids, count).and_then(|()| IdMap::of(ids)));
        let (ids, routing) = (ids.transpose()?, self.resolved_routing(engine)?);
        let (format, screen) = (self.format(width), self.screen && !self.is_brief);
        let form = Form { count, format, screen };
        let mut dictionary = Dictionary::assemble(engine, form, routing, &mut |on| match &lent {
            Some(records) => {
                Ok(Resident::of(on, Atoms { screen, ..Atoms::new(format, records.clone(), count) }))
            }
            None => Resident::new(on, form, atoms),
        })?;
        dictionary.ids = ids.map(Arc::new);
        (dictionary.viewed_atoms, dictionary.viewed_bias) =
            (viewed_atoms.cloned(), viewed_bias.cloned());

        dictionary.set_mask(self.mask)?;
        if let Some(Values::Copied(bias)) = self.bias {
            dictionary.set_bias(Some(bias))?;
        } else if let Some(bias) = bias {
            dictionary.view_bias(bias)?;
        }
        if let (Values::Copied(matrix), None) = (self.atoms, lent) {
            dictionary.update(0, matrix)?;
        }
        Ok(dictionary)
    }
}
