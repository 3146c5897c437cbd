//! Creating buffers, and moving words between them and the host.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures::channel::oneshot;
use wgpu::BufferUsages;

use super::{Gpu, WgpuBuffer, backlog, commands::Command};
use crate::{
    Error, Result,
    backend::{Buffer, Readback, View, waiter::Driver},
    memory::{split, zeroed},
};

/// A staging buffer, whose first bytes are being mapped.
struct Mapping {
    view: View,
    bytes: u64,
    mapped: oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>,
}

impl Gpu {
    fn buffer(&self, label: &str, len: usize, usage: BufferUsages, mapped: bool) -> Result<View> {
        if len > self.limits.binding {
            let (bytes, limit) = (4 * len as u64, 4 * self.limits.binding as u64);
            let problem = format!("{label} needs {bytes} bytes, and a binding holds {limit}");
            return Err(Error::limit(problem));
        }
        // Nothing can be bound to less than one element, and the largest is 32 bytes.
        let size = 4 * len.max(8) as u64;
        self.count(|counters| counters.buffer_bytes += size);
        let label = format!("wgfuse {label}");
        let descriptor =
            wgpu::BufferDescriptor { label: Some(&label), size, usage, mapped_at_creation: mapped };
        Ok(Buffer::Wgpu(WgpuBuffer::owned(self.device.create_buffer(&descriptor))).whole())
    }

    /// A storage buffer of at least `len` zeros.
    pub(super) fn storage(&self, label: &str, len: usize) -> Result<View> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.buffer(label, len, usage, false)
    }

    /// A new buffer that begins with `words`. Unlike a write through the queue, which lands before
    /// a whole submit, this cannot change what earlier commands in the same encoder see.
    pub(super) fn filled(&self, label: &str, words: &[u32], usage: BufferUsages) -> Result<View> {
        let view = self.buffer(label, words.len(), usage, true)?;
        let buffer = view.buffer.wgpu();
        let mut mapped = buffer.get_mapped_range_mut(..).map_err(failed)?;
        mapped.slice(..4 * words.len()).copy_from_slice(bytemuck::cast_slice(words));
        drop(mapped);
        buffer.unmap();
        Ok(view)
    }

    pub(super) fn upload(&self, to: &View, words: &[u32]) -> Result<()> {
        if words.is_empty() {
            // Writing nothing still has wgpu check that the buffer could be written.
            self.queue.write_buffer(to.buffer.wgpu(), 0, &[]);
        }
        for part in split(0..words.len(), backlog::BATCH.min(self.limits.binding)) {
            let offset = 4 * (to.offset + part.start) as u64;
            self.queue.write_buffer(
                to.buffer.wgpu(),
                offset,
                bytemuck::cast_slice(&words[part.clone()]),
            );
            let is_due = self.backlog.lock().add(part.len());
            if is_due {
                self.submit(None);
            }
            // A browser cannot be waited for, and manages its own copies.
            let submission = self.backlog.lock().excess();
            if submission.is_some() && cfg!(not(target_family = "wasm")) {
                Submitted { device: self.device.clone(), submission }.drive(true)?;
            }
        }
        Ok(())
    }

    /// Submits `commands`, then copies of `len` words to staging buffers, and starts to map those.
    fn stage(
        &self,
        mut commands: Vec<Command>,
        from: &[View],
        len: usize,
    ) -> Result<(Option<wgpu::SubmissionIndex>, Vec<Mapping>)> {
        let most = self.limits.binding;
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        // Reading nothing still maps a buffer, which is how a lost device shows.
        let parts = split(0..len.max(1), most);
        let staging = parts.clone().map(|part| match self.staging.take(part.len()) {
            Some(spare) => {
                spare.buffer.wgpu().unmap();
                Ok(spare)
            }
            None => self.buffer("readback", part.len(), usage, false),
        });
        let staging = staging.collect::<Result<Vec<_>>>()?;

        if len == 0 {
            commands.push(Command::Clear(staging[0].slice(0..1)));
        }
        let mut at = 0;
        for view in from {
            let mut rest = view.clone();
            while rest.len > 0 {
                let count = rest.len.min(most - at % most);
                let to = staging[at / most].slice(at % most..at % most + count);
                commands.push(Command::Copy { from: rest.slice(0..count), to });
                (rest, at) = (rest.slice(count..rest.len), at + count);
            }
        }
        let submission = self.submit_all(&commands);

        let mappings = staging.into_iter().zip(parts).map(|(view, part)| {
            let ((sender, mapped), bytes) = (oneshot::channel(), 4 * part.len() as u64);
            let report = |result| _ = sender.send(result);
            view.buffer.wgpu().map_async(wgpu::MapMode::Read, ..bytes, report);
            Mapping { view, bytes, mapped }
        });
        Ok((submission, mappings.collect()))
    }

    /// Reads what the views hold after `commands`.
    pub(super) fn download(
        &self,
        commands: Vec<Command>,
        from: &[View],
    ) -> Result<Readback<Vec<u32>>> {
        let (len, most) = (from.iter().map(|view| view.len).sum(), self.limits.binding);
        let (submission, mappings) = self.guarded(|| self.stage(commands, from, len))?;
        let spares = self.staging.clone();
        // These include the verdict on that copy: if it was refused, the buffers map as zeros.
        let (faults, verdicts) = (self.faults.clone(), self.faults.outstanding());
        let words = async move {
            // All are waited for, or the errors that follow from one fault would fail later calls.
            let mut first = None;
            for verdict in verdicts {
                first = first.or(verdict.await);
            }
            if let Some(fault) = first {
                return faults.take().and(Err(fault.into()));
            }
            let mut words: Vec<u32> = zeroed(len)?;
            for (mapping, part) in mappings.into_iter().zip(split(0..len.max(1), most)) {
                let part = &mut words[part.start..part.end.min(len)];
                spares.give(mapping.copy_into(bytemuck::cast_slice_mut(part)).await?);
            }
            Ok(words)
        };
        let driver = Submitted { device: self.device.clone(), submission };
        Ok(Readback::new(words, Some(self.waiter.enrol(Arc::new(driver)))).handling(len))
    }
}

impl Mapping {
    /// Gives the buffer back still mapped, since unmapping can fail and here no scope would catch it.
    async fn copy_into(self, to: &mut [u8]) -> Result<View> {
        self.mapped.await.map_err(failed)?.map_err(failed)?;
        let buffer = self.view.buffer.wgpu();
        to.copy_from_slice(&buffer.get_mapped_range(..self.bytes).map_err(failed)?[..to.len()]);
        Ok(self.view)
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Device(format!("it may have been lost, or run out of memory ({cause})"))
}

struct Submitted {
    device: wgpu::Device,
    submission: Option<wgpu::SubmissionIndex>,
}

impl Driver for Submitted {
    fn drive(&self, block: bool) -> Result<()> {
        let how = match block {
            true => {
                wgpu::PollType::Wait { submission_index: self.submission.clone(), timeout: None }
            }
            false => wgpu::PollType::Poll,
        };
        // wgpu's `poll` panics on a device error, rather than returning it.
        let polled = catch_unwind(AssertUnwindSafe(|| self.device.poll(how)));
        polled.map_err(|_| failed("polling it panicked"))?.map(drop).map_err(failed)
    }
}
