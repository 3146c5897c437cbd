//! Reading and writing a tensor from the host.

use std::ops::Range;

use wgpu::BufferUsages;

use super::{Tensor, require_usage};
use crate::{
    Element, Error, Matrix, Result,
    backend::{Array, Fill, Op, Readback, Target},
    memory::Shape,
    numbers::BLOCK,
};

impl Tensor {
    /// Replaces all its values, rounding them to the nearest if its precision is less.
    ///
    /// # Errors
    /// [`Error::Tensor`] if the length is wrong, or the caller's buffer lacks `COPY_DST`;
    /// [`Error::Stale`].
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        self.write_rows(0..Shape::of(&self.shape).rows, values)
    }

    /// Replaces some of its rows, of which it has one for each first index.
    ///
    /// ```
    /// let x = wgfuse::Tensor::zeros(&wgfuse::Engine::auto()?, "x", [3, 2])?;
    /// x.write_rows(1..2, &[3.0, 4.0])?;
    /// assert_eq!(x.read_rows(1..3).wait()?, [3.0, 4.0, 0.0, 0.0]);
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Self::write`], and [`Error::Tensor`] for rows that it lacks.
    pub fn write_rows<T: Element>(&self, rows: Range<usize>, values: &[T]) -> Result<()> {
        let (array, numbers) = self.reach(rows.clone(), BufferUsages::COPY_DST)?;
        if values.len() != numbers.len() {
            let part = if numbers.len() == self.len() {
                String::new()
            } else {
                format!(" in rows {rows:?}")
            };
            let problem = format!("has {} elements{part}, not {}", numbers.len(), values.len());
            return Err(Error::tensor(&self.name, problem));
        }
        let (backend, packing) = (self.engine.as_backend(), array.packing);
        let packed = |part: &Range<usize>| {
            let part = part.start - numbers.start..part.end - numbers.start;
            Matrix::new(&values[part], 1).map(|values| values.packed(packing))
        };

        // A half at either end may share its word with a number that stays.
        let shares_a_word = |at: usize| packing.is_packed() && at % 2 == 1 && at < self.len();
        let start = numbers.end.min(numbers.start + usize::from(shares_a_word(numbers.start)));
        let end = start.max(numbers.end - usize::from(shares_a_word(numbers.end)));
        array
            .slice(packing.words(start)..packing.words(end))
            .write(backend, &packed(&(start..end))?)?;
        let mut ops = Vec::new();
        for numbers in
            [numbers.start..start, end..numbers.end].into_iter().filter(|n| !n.is_empty())
        {
            let word = packed(&numbers)?[0] * 0x1_0001;
            ops.push(Op::Fill(Fill { to: array.clone(), word, numbers, rows: None }));
        }
        ops.extend(self.role.after_writing(array, numbers));
        if ops.is_empty() { Ok(()) } else { backend.run(&ops, None) }
    }

    /// Sets all its values to 0, where they lie.
    ///
    /// # Errors
    /// [`Error::Stale`].
    pub fn clear(&self) -> Result<()> {
        self.clear_in(None)
    }

    /// Records a [`clear`](Self::clear) into an encoder of the engine's device.
    ///
    /// # Errors
    /// As that, and [`Error::Unsupported`] unless the engine is wgpu's.
    pub fn record_clear(&self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        self.clear_in(self.engine.recording(encoder)?)
    }

    fn clear_in(&self, target: Target<'_>) -> Result<()> {
        let array = self.current()?;
        let mut ops = vec![Op::Fill(Fill::words(array, 0))];
        ops.extend(self.role.after_writing(array, 0..self.len()));
        self.engine.as_backend().run(&ops, target)
    }

    /// Fetches all its values. It fails with [`Error::Stale`], or with [`Error::Tensor`] if the
    /// caller's buffer lacks `COPY_SRC`.
    pub fn read(&self) -> Readback<Vec<f32>> {
        self.read_rows(0..Shape::of(&self.shape).rows)
    }

    /// Fetches some of its rows. It fails as [`Self::read`] does, or with [`Error::Tensor`] for rows
    /// that it lacks.
    pub fn read_rows(&self, rows: Range<usize>) -> Readback<Vec<f32>> {
        Readback::start(|| {
            let (array, Range { start, end }) = self.reach(rows, BufferUsages::COPY_SRC)?;
            // A packed array can be cut only between blocks.
            let packing = array.packing;
            let lead = if packing.is_packed() { start % BLOCK } else { 0 };
            let blocks = array.slice(packing.words(start - lead)..packing.words(end));
            let read = blocks.read(self.engine.as_backend(), end - start + lead)?;
            Ok(read.map(move |mut values| {
                values.drain(..lead);
                Ok(values)
            }))
        })
    }

    /// Its memory and the numbers in `rows`, if the host can copy those.
    fn reach(&self, rows: Range<usize>, usage: BufferUsages) -> Result<(&Array, Range<usize>)> {
        let (array, Shape { rows: count, width }) = (self.current()?, Shape::of(&self.shape));
        require_usage(array, &self.name, usage)?;
        if rows.start > rows.end || rows.end > count {
            return Err(Error::tensor(&self.name, format!("has {count} rows, so not {rows:?}")));
        }
        Ok((array, rows.start * width..rows.end * width))
    }
}
