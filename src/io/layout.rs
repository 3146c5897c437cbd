use std::ops::Range;

use super::{ReadAt, bytes::Bytes, header::Order};
use crate::{
    Result,
    memory::zeroed,
    numbers::{Encoding, Matrix},
};

/// How an array's bytes are taken as rows.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub encoding: Encoding,
    pub order: Order,
    pub width: usize,
}

impl Layout {
    pub fn view(self, bytes: &[u8]) -> Result<Matrix<'_>> {
        let Self { encoding, order, width } = self;
        let matrix = |width| Matrix::encoded(bytes, encoding, width, order == Order::Fortran);
        match order {
            Order::C | Order::Fortran => matrix(width),
            Order::Fvecs => matrix(1 + width).map(Matrix::without_first_column),
        }
    }

    fn row_bytes(self) -> usize {
        (self.width + usize::from(self.order == Order::Fvecs)) * self.encoding.size()
    }

    pub fn rows(self, array: &Bytes) -> usize {
        array.size() / self.row_bytes()
    }

    /// Copies some of an array's rows into `room`.
    pub fn read<'a>(
        self,
        array: &Bytes,
        rows: Range<usize>,
        room: &'a mut Vec<u8>,
    ) -> Result<Matrix<'a>> {
        let (all, len) = (self.rows(array), rows.len() * self.row_bytes());
        if room.len() < len {
            *room = zeroed(len)?;
        }
        let (room, size) = (&mut room[..len], self.encoding.size());
        if self.order == Order::Fortran && (1..all).contains(&rows.len()) {
            for (column, to) in room.chunks_mut(rows.len() * size).enumerate() {
                array.fill((column * all + rows.start) * size, to)?;
            }
        } else {
            array.fill(rows.start * self.row_bytes(), room)?;
        }
        self.view(room)
    }
}
