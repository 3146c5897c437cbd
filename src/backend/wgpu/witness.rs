//! Learning what becomes of the caller's encoders.
//!
//! wgpu tells that one was submitted only when its work has finished, which would mean waiting. But it
//! starts an encoder's mappings inside `Queue::submit`, and one of a buffer that is mapped already
//! fails there and then, through its callback alone.

use std::sync::{Arc, OnceLock};

use futures::{FutureExt, channel::oneshot, future::OptionFuture};
use parking_lot::Mutex;
use wgpu::{Buffer, BufferDescriptor, BufferUsages, CommandEncoder, Device, MapMode, Queue};

type Report = Box<dyn FnOnce(bool) + Send>;

/// A buffer that is always mapped.
#[derive(Default)]
pub(super) struct Witness(OnceLock<Buffer>);

/// The buffers that will show whether encoders ran, until each has reported.
#[derive(Clone, Default)]
pub(super) struct Probes(Arc<Mutex<Vec<(Buffer, Report)>>>);

/// Reports false if it is dropped unused, as it is with its encoder.
struct Verdict<F: FnOnce(bool)>(Option<F>);

impl Witness {
    pub fn watch(&self, device: &Device, encoder: &CommandEncoder, settled: Report) {
        let buffer = self.0.get_or_init(|| {
            let (label, usage) = (Some("wgfuse witness"), BufferUsages::MAP_READ);
            device.create_buffer(&BufferDescriptor {
                label,
                size: 8,
                usage,
                mapped_at_creation: true,
            })
        });
        let mut verdict = Verdict(Some(settled));
        encoder.map_buffer_on_submit(buffer, MapMode::Read, .., move |_| verdict.give(true));
    }
}

impl Probes {
    /// Has the encoder clear a mappable buffer that is not 0. An encoder that wgpu refuses is still
    /// reported as submitted and done, so only an effect can show that it ran.
    pub fn record(&self, buffer: Buffer, encoder: &mut CommandEncoder, ran: Report) {
        self.0.lock().push((buffer.clone(), ran));
        let (probes, probed) = (self.clone(), buffer.clone());
        let mut verdict = Verdict(Some(move |submitted| {
            // If it was submitted and is not mapped, the device is lost, and says so by itself.
            probes
                .report(|buffer| (*buffer == probed).then(|| cleared(buffer).unwrap_or(submitted)));
        }));
        encoder.clear_buffer(&buffer, 0, None);
        encoder.map_buffer_on_submit(&buffer, MapMode::Read, .., move |_| verdict.give(true));
    }

    /// Reports on all that have been submitted, if it is awaited once later work has finished. Their
    /// callbacks cannot be relied on for that: they run on whichever thread polled, and so may come
    /// after those of the later work.
    pub fn catch_up(&self, queue: &Queue) -> impl Future<Output = ()> + use<> {
        // A browser may finish two mappings in any order, but finishes both before this callback.
        let mapped = (cfg!(target_family = "wasm") && !self.0.lock().is_empty()).then(|| {
            let (sender, mapped) = oneshot::channel();
            queue.on_submitted_work_done(|| _ = sender.send(()));
            mapped
        });
        let probes = self.clone();
        OptionFuture::from(mapped).map(move |_| probes.report(cleared))
    }

    /// It holds the lock throughout, so no thread finds a probe gone that has yet to report.
    fn report(&self, outcome: impl Fn(&Buffer) -> Option<bool>) {
        let probes = &mut *self.0.lock();
        for (buffer, report) in std::mem::take(probes) {
            match outcome(&buffer) {
                Some(ran) => report(ran),
                None => probes.push((buffer, report)),
            }
        }
    }
}

/// `None` unless it is mapped.
fn cleared(probe: &Buffer) -> Option<bool> {
    probe.get_mapped_range(..).ok().map(|bytes| bytes[0] == 0)
}

impl<F: FnOnce(bool)> Verdict<F> {
    fn give(&mut self, outcome: bool) {
        if let Some(settled) = self.0.take() {
            settled(outcome);
        }
    }
}

impl<F: FnOnce(bool)> Drop for Verdict<F> {
    fn drop(&mut self) {
        self.give(false);
    }
}
