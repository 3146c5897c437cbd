//! Where one step's tensors lie. Those that cannot be walked flat, Python is asked to stage.

use pyo3::{
    intern,
    prelude::*,
    types::{PyDict, PyString},
};
use wgfuse::Precision;

use crate::{
    dlpack::{CPU, CUDA, DataType, Description, Exchange},
    error::{Result, invalid},
    rule::Rule,
};

/// A tensor's memory.
#[derive(Clone, Copy)]
pub struct Span {
    pub address: usize,
    pub bytes: usize,
    pub dtype: DataType,
}

impl Span {
    fn of(tensor: &Description<'_>) -> Self {
        Self {
            address: tensor.address,
            bytes: tensor.len() * tensor.dtype.bytes(),
            dtype: tensor.dtype,
        }
    }

    pub fn precision(self) -> Option<Precision> {
        match self.dtype {
            DataType::F32 => Some(Precision::F32),
            DataType::F16 => Some(Precision::F16),
            DataType::BF16 => Some(Precision::Bf16),
            DataType::U8 => Some(Precision::Int8),
            _ => None,
        }
    }
}

/// What a plan must know of a tensor.
#[derive(Clone, PartialEq)]
pub struct Declaration {
    pub group: usize,
    pub len: usize,
    /// Where it matters: under Muon, and for the rows that a sparse gradient's indices choose among.
    pub shape: Option<Vec<usize>>,
    pub weights: Precision,
    pub gradient: Precision,
    pub state: Precision,
}

pub struct Operand {
    pub declaration: Declaration,
    pub weights: Span,
    pub gradient: Span,
    /// Those of a sparse gradient. They and its values are on the host.
    pub indices: Option<Span>,
    pub moments: [Option<Span>; 3],
    pub average: Option<Span>,
    /// For LAMB's raw update, and its norms.
    pub raw: Option<[Span; 2]>,
    pub count: u64,
    /// The scalar on the host that holds that.
    counter: Option<Span>,
}

/// No memory that is written overlaps any other, and its tensors are kept alive. As with PyTorch's own
/// operations, no other thread may resize them or swap their `.data` meanwhile.
#[pyclass(frozen)]
pub struct Operands {
    pub rules: Vec<Rule>,
    /// The decay of the averages, if they are kept.
    pub decay: Option<f64>,
    pub device: (i32, i32),
    /// `None` for a tensor with no gradient.
    pub tensors: Vec<Option<Operand>>,
    _held: Vec<Py<PyAny>>,
}

type Object<'py> = Bound<'py, PyAny>;

/// A parameter as it is, or as `stage` has prepared it.
#[derive(FromPyObject)]
struct Given<'py> {
    weights: Object<'py>,
    gradient: Object<'py>,
    state: Object<'py>,
    shape: Option<Vec<usize>>,
    indices: Option<Object<'py>>,
    raw: Option<[Object<'py>; 2]>,
}

/// The parameters, their gradients, their state and the numbers of their groups.
type Columns<'py> = (Vec<Object<'py>>, Vec<Object<'py>>, Vec<Object<'py>>, Vec<usize>);

#[pymethods]
impl Operands {
    /// `card` is a CUDA device, or −1 for the CPU. `stage(index)` gives a parameter in a form that
    /// fits; all go through it if `stages_all`.
    #[new]
    fn new<'py>(
        classes: Vec<Object<'py>>,
        card: i32,
        settings: (Vec<Rule>, Option<f64>),
        columns: Columns<'py>,
        stage: Object<'py>,
        stages_all: bool,
    ) -> Result<Self> {
        let ((rules, decay), (params, gradients, states, groups)) = (settings, columns);
        let device = if card < 0 { CPU } else { (CUDA, card) };
        let keys = |rule: &Rule| {
            Vec::from_iter(
                rule.rule.moments().iter().map(|name| PyString::intern(stage.py(), name)),
            )
        };
        let keys = Vec::from_iter(rules.iter().map(keys));
        let mut reader = Reader {
            exchange: Exchange::new(classes)?,
            device,
            has_averages: decay.is_some(),
            held: Vec::with_capacity(5 * params.len()),
        };
        let mut tensors = Vec::with_capacity(params.len());
        for (index, (((weights, gradient), state), group)) in
            params.into_iter().zip(gradients).zip(states).zip(groups).enumerate()
        {
            if gradient.is_none() {
                tensors.push(None);
                continue;
            }
            let (given, group) = (
                Given { weights, gradient, state, shape: None, indices: None, raw: None },
                (group, &rules[group], &*keys[group]),
            );
            let mut operand = if stages_all { None } else { reader.read(given, group, false) };
            if operand.is_none() {
                operand = reader.read(stage.call1((index,))?.extract()?, group, true);
            }
            let unusable =
                || invalid(format!("parameter {index} is in memory that cannot be stepped"));
            tensors.push(Some(operand.ok_or_else(unusable)?));
        }
        require_apart(&tensors)?;
        Ok(Self { rules, decay, device, tensors, _held: reader.held })
    }
}

impl Operands {
    /// Adds 1 to the count of each tensor that took part.
    pub fn count_update(&self, _: Python<'_>) {
        for operand in self.tensors.iter().flatten() {
            let (Some(counter), next) = (operand.counter, operand.count + 1) else { continue };
            let at = std::ptr::with_exposed_provenance_mut::<u8>(counter.address);
            #[expect(unsafe_code, reason = "the count is in PyTorch's memory")]
            // SAFETY: it is a live scalar of this type on the host, and the GIL is held.
            unsafe {
                match counter.dtype {
                    DataType::F32 => at.cast::<f32>().write_unaligned(next as f32),
                    _ => at.cast::<f64>().write_unaligned(next as f64),
                }
            }
        }
    }
}

struct Reader<'py> {
    exchange: Exchange<'py>,
    device: (i32, i32),
    has_averages: bool,
    held: Vec<Py<PyAny>>,
}

impl<'py> Reader<'py> {
    /// A staged tensor may have been padded, so the precision of its moments is taken on trust.
    fn read(
        &mut self,
        given: Given<'py>,
        (group, rule, keys): (usize, &Rule, &[Bound<'py, PyString>]),
        is_staged: bool,
    ) -> Option<Operand> {
        let (device, py) = (self.device, given.weights.py());
        let layout = self.exchange.describe(&given.weights).filter(Description::is_dense)?;
        let weights = self.span(&given.weights, &layout, device)?;
        let shape = match (given.shape, rule.rule) {
            (None, wgfuse::Rule::Muon(_)) if !layout.is_row_major() => return None,
            (None, wgfuse::Rule::Muon(_)) => Some(layout.shape.iter().map(|&it| it as _).collect()),
            (shape, _) => shape,
        };
        let precision =
            weights.precision().filter(|it| matches!(it, Precision::F32 | Precision::Bf16))?;
        let (gradient, indices) = match &given.indices {
            None => (self.find(&given.gradient, device, |it| it.is_laid_out_as(&layout))?, None),
            Some(indices) => {
                let gradient = self.find(&given.gradient, CPU, |it| {
                    it.is_row_major() && it.dtype == DataType::F32
                })?;
                (
                    gradient,
                    Some(
                        self.find(indices, CPU, |it| {
                            it.is_row_major() && it.dtype == DataType::I32
                        })?,
                    ),
                )
            }
        };

        let entry = |key| given.state.cast::<PyDict>().ok()?.get_item(key).ok()?;
        let (mut moments, mut state) = ([None; 3], rule.state(precision, layout.len()));
        for (moment, key) in moments.iter_mut().zip(keys) {
            let given = entry(key)?;
            let span = self.find(&given, device, |it| match it.dtype {
                DataType::U8 => {
                    let shape = || given.getattr(intern!(py, "weights_shape")).ok()?.extract().ok();
                    it.is_row_major()
                        && layout.is_row_major()
                        && (is_staged
                            || shape().is_some_and(|shape: Vec<i64>| shape == layout.shape))
                }
                _ => it.is_laid_out_as(&layout),
            })?;
            state = span.precision().filter(|&it| is_staged || it == state)?;
            *moment = Some(span);
        }
        let average = match self.has_averages {
            true => Some(self.find(&entry(intern!(py, "ema"))?, device, |it| {
                it.dtype == DataType::F32 && it.is_laid_out_as(&layout)
            })?),
            false => None,
        };
        let (count, counter) = match entry(intern!(py, "step")) {
            Some(step) => self.counter(&step).map(|(count, span)| (count, Some(span)))?,
            None if self.has_averages || rule.counts(precision, state) => return None,
            None => (1, None),
        };
        let raw = match &given.raw {
            Some([update, norms]) => {
                let update = self.find(update, device, |it| it.is_laid_out_as(&layout))?;
                Some([update, self.find(norms, device, Description::is_row_major)?])
            }
            None => None,
        };
        let declaration = Declaration {
            group,
            len: layout.len(),
            shape,
            weights: precision,
            gradient: gradient.precision().filter(|&it| it != Precision::Int8)?,
            state,
        };
        Some(Operand {
            declaration,
            weights,
            gradient,
            indices,
            moments,
            average,
            raw,
            count,
            counter,
        })
    }

    fn find<'a>(
        &mut self,
        object: &'a Object<'py>,
        device: (i32, i32),
        fits: impl Fn(&Description<'a>) -> bool,
    ) -> Option<Span> {
        let tensor = self.exchange.describe(object).filter(fits)?;
        self.span(object, &tensor, device)
    }

    /// A card's kernels take whole words.
    fn span(
        &mut self,
        object: &Object<'py>,
        tensor: &Description<'_>,
        device: (i32, i32),
    ) -> Option<Span> {
        let (span, unit) =
            (Span::of(tensor), if device == CPU { tensor.dtype.bytes().max(1) } else { 4 });
        let fits = tensor.device == device
            && (span.address | span.bytes) % unit == 0
            && (span.address != 0 || span.bytes == 0);
        self.held.extend(fits.then(|| object.clone().unbind()));
        fits.then_some(span)
    }

    fn counter(&mut self, step: &Object<'py>) -> Option<(u64, Span)> {
        let span = self.find(step, CPU, |it| {
            it.len() == 1 && [DataType::F32, DataType::F64].contains(&it.dtype)
        })?;
        let at = std::ptr::with_exposed_provenance::<u8>(span.address);
        #[expect(unsafe_code, reason = "the count is in PyTorch's memory")]
        // SAFETY: it is a live scalar of this type on the host, and the GIL is held.
        let count = unsafe {
            match span.dtype {
                DataType::F32 => at.cast::<f32>().read_unaligned().into(),
                _ => at.cast::<f64>().read_unaligned(),
            }
        };
        // One that could not count any higher is staged, which widens it.
        let end = if span.dtype == DataType::F32 { 1 << f32::MANTISSA_DIGITS } else { u32::MAX };
        ((0.0..end.into()).contains(&count) && count.fract() == 0.0).then_some((count as u64, span))
    }
}

/// Gradients are only read, so they alone may overlap one another.
fn require_apart(tensors: &[Option<Operand>]) -> Result<()> {
    let mut spans = Vec::with_capacity(4 * tensors.len());
    for (index, it) in
        tensors.iter().enumerate().filter_map(|(index, it)| Some((index as u32, it.as_ref()?)))
    {
        let written = it
            .moments
            .into_iter()
            .flatten()
            .chain(it.raw.into_iter().flatten())
            .chain(it.average)
            .chain([it.weights]);
        let all = written
            .map(|span| (span, true))
            .chain(it.indices.into_iter().chain([it.gradient]).map(|span| (span, false)));
        spans.extend(
            all.filter(|(span, _)| span.bytes > 0)
                .map(|(span, is_written)| (span.address, span.bytes, index, is_written)),
        );
    }
    spans.sort_unstable_by_key(|&(address, ..)| address);
    // The furthest end of any span so far, and of any that is written, each with its tensor.
    let (mut any, mut written) = ((0, 0), (0, 0));
    for (address, bytes, index, is_written) in spans {
        let (end, other) = if is_written { any } else { written };
        if address < end {
            return Err(invalid(format!(
                "parameters {other} and {index}, their gradients or their state overlap in memory"
            )));
        }
        any = any.max((address + bytes, index));
        written = if is_written { (address + bytes, index) } else { written };
    }
    Ok(())
}
