use super::rows::Rows;
use crate::{
    Error, Result,
    autoencoder::spread::{Spread, column_medians},
    numbers::shuffle,
    run::event::Observer,
};

/// What one pass over the data finds.
pub struct Survey {
    pub checksum: u32,
    /// Rows from all over it, in its order.
    pub sample: Vec<f32>,
    /// Those of the sample's columns.
    pub medians: Vec<f64>,
}

impl Survey {
    /// The sample has at least `least` rows, if the data has.
    pub fn of(data: &Rows<'_>, least: usize, observer: &mut Observer<'_>) -> Result<Self> {
        /// The numbers in a sample.
        const ENOUGH: usize = 1 << 23;
        let (rows, width, label) = (data.count(), data.width(), data.label);
        let sampled = (ENOUGH / width).max(least).clamp(1, rows.max(1));
        let (mut spread, mut crc) = (Spread::new(rows, width, None), crc32fast::Hasher::new());
        let (mut sample, mut first_row, mut varies) =
            (Vec::with_capacity(sampled * width), None, false);
        crc.update(&(width as u64).to_le_bytes());
        data.stream(observer, |first, batch, _| {
            let values = batch.to_f32();
            crc.update(bytemuck::cast_slice(&values));
            spread.add(batch);
            for (place, row) in (first..).zip(values.chunks(width)) {
                varies = varies || row != first_row.get_or_insert_with(|| row.to_vec());
                if shuffle::is_sampled(place, rows, sampled) {
                    sample.extend_from_slice(row);
                }
            }
            Ok(())
        })?;
        if !varies {
            let among = if data.dropped() > 0 { ", once the outliers are left out" } else { "" };
            return Err(Error::Data(format!("{label} has no variance: no two rows differ{among}")));
        }
        observer.warn(data.outliers(&mut spread));
        Ok(Self { checksum: crc.finalize(), medians: column_medians(&sample, width), sample })
    }
}
