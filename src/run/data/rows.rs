//! The rows of several files as one matrix, perhaps with some left out.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use super::{
    patches::{Cut, Decoding, Patches, Pixels},
    source::{Data, Source},
};
use crate::{
    Error, Matrix, Result,
    autoencoder::{
        evaluation::{require_sound, rows_read},
        spread::Spread,
    },
    io::ArrayReader,
    memory::split,
    run::event::{Event, Observer, Warning},
};

/// Its rows are counted without those that are left out. A row's *number* counts those too.
pub struct Rows<'a> {
    /// What messages call them.
    pub label: &'static str,
    parts: Vec<(PathBuf, Part<'a>)>,
    /// The number of each part's first row, and then that of all the rows.
    starts: Vec<usize>,
    /// For each row that is left out, how many are kept before it.
    gaps: Vec<usize>,
}

enum Part<'a> {
    File(ArrayReader),
    Memory(Matrix<'a>),
    Picture(Patches),
}

impl Part<'_> {
    fn shape(&self) -> (usize, usize) {
        match self {
            Self::File(reader) => (reader.rows(), reader.width()),
            Self::Memory(matrix) => (matrix.rows(), matrix.width()),
            Self::Picture(patches) => (patches.count(), patches.width()),
        }
    }

    /// All of the data's parts must have the same. A folder of activations may hold their tokens too.
    fn description(&self) -> String {
        let width = self.shape().1;
        match self {
            Self::File(reader) if !reader.has_floats() => format!("has rows of {width} integers"),
            Self::File(_) | Self::Memory(_) => format!("has rows of {width} floats"),
            Self::Picture(_) => format!("is a picture, with patches of width {width}"),
        }
    }
}

impl<'a> Rows<'a> {
    pub fn new(data: Data<'a>, label: &'static str, cut: Cut, decoding: Decoding) -> Result<Self> {
        let mut rows = Self { label, parts: Vec::new(), starts: vec![0], gaps: Vec::new() };
        for given in data.parts {
            let path = given.path;
            let part = match given.source {
                Source::File(reader) => Part::File(reader),
                Source::Memory(matrix) => Part::Memory(matrix),
                Source::Picture => {
                    let patches = pixels(&path, decoding).and_then(|it| Patches::new(it, cut));
                    let refuse = |problem| Error::Format { origin: format!("{path:?}"), problem };
                    Part::Picture(patches.map_err(refuse)?)
                }
            };
            if let Some((first, other)) = rows.parts.first()
                && let (ours, theirs) = (part.description(), other.description())
                && ours != theirs
            {
                let (this, first) =
                    (name_part(label, &path, Some(rows.files())), name_part(label, first, Some(0)));
                return Err(Error::Shape(format!("{this} {ours}, but {first} {theirs}")));
            }
            rows.starts.push((rows.starts[rows.parts.len()] + part.shape().0).min(data.limit));
            rows.parts.push((path, part));
        }
        Ok(rows)
    }

    pub fn count(&self) -> usize {
        self.starts[self.parts.len()] - self.dropped()
    }

    pub fn width(&self) -> usize {
        self.parts[0].1.shape().1
    }

    pub fn files(&self) -> usize {
        self.parts.len()
    }

    pub fn dropped(&self) -> usize {
        self.gaps.len()
    }

    /// The side of a patch, if the rows are pictures'.
    pub fn patch(&self) -> Option<usize> {
        if let Part::Picture(patches) = &self.parts[0].1 { Some(patches.side) } else { None }
    }

    /// Leaves out the rows of these numbers, which ascend.
    pub(super) fn leave_out(&mut self, numbers: Vec<usize>) {
        self.gaps =
            numbers.into_iter().enumerate().map(|(earlier, number)| number - earlier).collect();
    }

    /// Leaves out the same rows as another does, which has as many.
    pub fn leave_out_as(&mut self, other: &Rows<'_>) {
        self.gaps.clone_from(&other.gaps);
    }

    /// A warning of any outliers in their spread. A picture's edges always hold most of its variance.
    pub fn outliers(&self, spread: &mut Spread) -> Option<Warning> {
        spread
            .outliers()
            .filter(|_| self.patch().is_none())
            .map(|it| Warning::outliers(self.label, it))
    }

    pub fn number(&self, row: usize) -> usize {
        row + self.gaps.partition_point(|&kept| kept <= row)
    }

    pub fn require_width(&self, width: usize, owner: &str) -> Result<()> {
        let (label, ours) = (self.label, self.width());
        if ours != width {
            let problem = format!("{label} has width {ours}, but {owner} has width {width}");
            return Err(Error::Shape(problem));
        }
        Ok(())
    }

    /// Fails if a file's name now leads to other data, from which a run could not be resumed. Each of
    /// the consecutive turns looks at the next few files.
    pub fn require_in_place(&self, turn: u64) -> Result<()> {
        const FEW: usize = 8;
        let first = (turn % self.files().div_ceil(FEW) as u64) as usize * FEW;
        self.parts[first..].iter().take(FEW).try_for_each(|(_, part)| match part {
            Part::File(reader) => reader.require_in_place(),
            Part::Memory(_) | Part::Picture(_) => Ok(()),
        })
    }

    /// Hands over all the rows in batches, each after its first row's place.
    pub fn stream(
        &self,
        observer: &mut Observer<'_>,
        mut each: impl FnMut(usize, Matrix<'_>, &mut Observer<'_>) -> Result<()>,
    ) -> Result<()> {
        let (label, rows, width) = (self.label, self.count(), self.width());
        let (mut values, mut room) = (Vec::new(), Vec::new());
        observer.tell(Event::Read { label, done: 0, rows });
        for batch in split(0..rows, rows_read(width)) {
            observer.check()?;
            values.clear();
            self.append(batch.clone(), &mut values, &mut room)?;
            each(batch.start, Matrix::new(&values, width)?, observer)?;
            observer.tell(Event::Read { label, done: batch.end, rows });
        }
        observer.check()
    }

    /// Replaces `values` with some runs of rows.
    pub fn gather(
        &self,
        runs: impl IntoIterator<Item = Range<usize>>,
        values: &mut Vec<f32>,
    ) -> Result<()> {
        let mut room = Vec::new();
        values.clear();
        runs.into_iter().try_for_each(|run| self.append(run, values, &mut room))
    }

    fn append(&self, run: Range<usize>, to: &mut Vec<f32>, room: &mut Vec<u8>) -> Result<()> {
        let (Range { start: mut row, end }, width) = (run, self.width());
        while row < end {
            // Rows that are left out are read with the rest, since many small reads cost more.
            let number = self.number(row);
            let part = self.starts.partition_point(|&start| start <= number) - 1;
            let len = (end - row).min(self.starts[part + 1] - number);
            let first = number - self.starts[part];
            let rows = first..first + len;
            let values = match &self.parts[part].1 {
                Part::File(reader) => reader.read(rows, room)?.to_f32(),
                Part::Memory(matrix) => matrix.slice(rows)?.to_f32(),
                Part::Picture(patches) => patches.read(rows).into(),
            };
            require_sound(&values, [first, width], || self.name(part))?;
            while let Some(at) = Some(self.number(row) - number).filter(|&at| at < len) {
                to.extend_from_slice(&values[at * width..][..width]);
                row += 1;
            }
        }
        Ok(())
    }

    /// What messages call a part.
    fn name(&self, part: usize) -> String {
        name_part(self.label, &self.parts[part].0, (self.files() > 1).then_some(part))
    }
}

/// What messages call a part that has this path, and this place if there are several.
fn name_part(label: &str, path: &Path, place: Option<usize>) -> String {
    match place {
        None => label.into(),
        Some(place) if path.as_os_str().is_empty() => format!("part {place} of {label}"),
        Some(_) => format!("{path:?}"),
    }
}

/// The picture at a path or, for the empty one, the built-in picture.
#[cfg(feature = "pictures")]
fn pixels(path: &Path, decoding: Decoding) -> Result<Pixels, String> {
    if path.as_os_str().is_empty() {
        return Ok(super::picture::pixels(&super::leaves::draw().into()));
    }
    super::picture::read(path, decoding).map_err(|cause| cause.to_string())
}

#[cfg(not(feature = "pictures"))]
fn pixels(_: &Path, _: Decoding) -> Result<Pixels, String> {
    Err("is a picture, which needs wgfuse's `pictures` feature".into())
}
