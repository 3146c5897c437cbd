//! Timing each dispatch with timestamp queries.

use std::time::Duration;

use super::{Gpu, WgpuBuffer, commands::Dispatch};
use crate::{
    Error, Result,
    backend::{Buffer, Readback, View},
    hardware::{KernelTime, Totals},
};

/// The dispatches whose times are resolved together.
const AT_ONCE: usize = 256;
/// Words in a dispatch's two timestamps.
const STAMPS: usize = 4;

/// Each pass's timestamps are resolved in its own encoder. So one set of queries serves them all,
/// and those of an encoder that is never submitted read as 0.
pub(super) struct Timer {
    queries: wgpu::QuerySet,
    names: Vec<&'static str>,
    stamps: Vec<View>,
}

impl Timer {
    pub fn record(
        &mut self,
        device: &wgpu::Device,
        dispatches: &[&Dispatch],
        encoder: &mut wgpu::CommandEncoder,
    ) {
        for together in dispatches.chunks(AT_ONCE) {
            for (first, &dispatch) in (0..).step_by(2).zip(together) {
                let writes = wgpu::ComputePassTimestampWrites {
                    query_set: &self.queries,
                    beginning_of_pass_write_index: Some(first),
                    end_of_pass_write_index: Some(first + 1),
                };
                Dispatch::record_pass(&[dispatch], encoder, Some(writes));
                self.names.push(dispatch.kernel.name());
            }
            let stamps = device.create_buffer(&wgpu::BufferDescriptor {
                label: Some("wgfuse timestamps"),
                size: (4 * STAMPS * together.len()) as u64,
                usage: wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC,
                mapped_at_creation: false,
            });
            encoder.resolve_query_set(&self.queries, 0..2 * together.len() as u32, &stamps, 0);
            // The encoder may be the caller's, and outlive the timing.
            self.stamps.push(Buffer::Wgpu(WgpuBuffer::borrowed(&stamps)).whole());
        }
    }
}

impl Gpu {
    pub(super) fn start_timer(&self) -> Result<()> {
        if !self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            let problem = "timing needs a device with Features::TIMESTAMP_QUERY";
            return Err(Error::Unsupported(problem.into()));
        }
        let descriptor = wgpu::QuerySetDescriptor {
            label: Some("wgfuse"),
            ty: wgpu::QueryType::Timestamp,
            count: 2 * AT_ONCE as u32,
        };
        let queries = self.guarded(|| Ok(self.device.create_query_set(&descriptor)))?;
        *self.timer.lock() = Some(Timer { queries, names: Vec::new(), stamps: Vec::new() });
        Ok(())
    }

    pub(super) fn stop_timer(&self) -> Result<Readback<Vec<KernelTime>>> {
        let timer = self.timer.lock().take();
        let (names, stamps) = timer.map(|timer| (timer.names, timer.stamps)).unwrap_or_default();
        let nanoseconds_a_tick = f64::from(self.queue.get_timestamp_period());
        Ok(self.download(Vec::new(), &stamps)?.map(move |words| {
            let mut totals = Totals::default();
            for (name, words) in names.into_iter().zip(words.chunks(STAMPS)) {
                let [start, end]: [u64; 2] =
                    bytemuck::pod_read_unaligned(bytemuck::cast_slice(words));
                if end != 0 {
                    let nanoseconds = end.saturating_sub(start) as f64 * nanoseconds_a_tick;
                    totals.add(name, Duration::from_nanos(nanoseconds as u64));
                }
            }
            Ok(totals.longest_first())
        }))
    }
}
