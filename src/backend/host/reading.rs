use parking_lot::RwLockReadGuard;

use super::buffer::Memory;
use crate::{
    Result,
    backend::{Array, MatrixView},
};

/// Read access to several arrays at once, which may share buffers.
pub(crate) struct Reading<'a>(Vec<(usize, RwLockReadGuard<'a, Memory>)>);

impl<'a> Reading<'a> {
    pub fn lock(arrays: impl IntoIterator<Item = &'a Array>) -> Self {
        let views = arrays.into_iter().flat_map(Array::views);
        let mut buffers: Vec<_> = views.map(|view| view.buffer.host()).collect();
        buffers.sort_unstable_by_key(|buffer| buffer.address());
        buffers.dedup();
        // Writers that are waiting go first, or readers that overlap would keep them out for ever.
        // That wait is made with nothing held, since such a writer may be waiting for it in turn.
        buffers.iter().for_each(|buffer| drop(buffer.read()));
        Self(buffers.iter().map(|buffer| (buffer.address(), buffer.read_out_of_turn())).collect())
    }

    /// One of the locked matrices, which is of f32.
    pub fn matrix(&self, matrix: &MatrixView) -> Result<Rows<'_, f32>> {
        debug_assert!(!matrix.array.packing.is_packed());
        self.rows(&matrix.array, matrix.width())
    }

    /// One of the locked arrays, which is cut only between rows of this width.
    pub fn rows<T: bytemuck::Pod>(&self, array: &Array, width: usize) -> Result<Rows<'_, T>> {
        let mut rows = Rows { pieces: Vec::new(), width, version: 0 };
        for (held, view) in array.pieces() {
            let index =
                self.0.partition_point(|(address, _)| *address < view.buffer.host().address());
            let memory = &self.0[index].1;
            rows.pieces
                .push((held.start / width, bytemuck::cast_slice(&memory.words()?[view.range()])));
            rows.version += memory.version;
        }
        Ok(rows)
    }
}

/// A locked array, by row.
pub(crate) struct Rows<'a, T> {
    /// Each piece, after the index of its first row.
    pieces: Vec<(usize, &'a [T])>,
    width: usize,
    /// Differs whenever the values may.
    pub version: u64,
}

impl<'a, T> Rows<'a, T> {
    #[cfg(feature = "io")]
    pub fn pieces(&self) -> impl Iterator<Item = &'a [T]> {
        self.pieces.iter().map(|&(_, piece)| piece)
    }

    #[inline]
    pub fn get(&self, row: usize) -> &'a [T] {
        &self.run_from(row)[..self.width]
    }

    /// A row, and all that follow it in the same piece.
    #[inline]
    pub fn run_from(&self, row: usize) -> &'a [T] {
        let (first, piece) =
            self.pieces[self.pieces.partition_point(|(first, _)| *first <= row) - 1];
        &piece[(row - first) * self.width..]
    }
}
