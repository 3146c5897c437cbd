//! Moving words between a card and the host.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use cudarc::driver::CudaEvent;
use futures::channel::oneshot;
use parking_lot::Mutex;

use super::{
    Cuda,
    driver::{self, THREADS, fault},
};
use crate::{
    Error, Result,
    backend::{Buffer, Readback, View, readback::Driver},
    data::{split, zeroed},
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StageArgs {
    to: u64,
    len: u64,
    words: [u32; THREADS],
}

impl Cuda {
    /// Memory for `len` zeros.
    pub(super) fn storage(&self, len: usize) -> Result<View> {
        Ok(Buffer::Cuda(self.driver.allocate(len)?).whole().slice(0..len))
    }

    pub(super) fn filled(&self, words: &[u32]) -> Result<View> {
        let view = self.storage(words.len())?;
        self.upload(&view, words).map(|()| view)
    }

    pub(super) fn upload(&self, to: &View, words: &[u32]) -> Result<()> {
        if words.len() > 4 * THREADS {
            self.driver.upload(to, words)
        } else {
            self.stage(to, words)
        }
    }

    /// Writes through launches, which unlike a copy from the host never wait for the card.
    pub(super) fn stage(&self, to: &View, words: &[u32]) -> Result<()> {
        split(0..words.len(), THREADS).try_for_each(|part| {
            let (to, len) = (to.slice(part.clone()).address(), part.len());
            let mut args = StageArgs { to, len: len as u64, words: [0; THREADS] };
            args.words[..len].copy_from_slice(&words[part]);
            self.driver.launch("stage", args, 1)
        })
    }

    /// Takes a copy on the card now, and brings that to the host once it is wanted and ready.
    pub(super) fn download(&self, from: &[View]) -> Result<Readback<Vec<u32>>> {
        let (snapshot, mut at) = (self.storage(from.iter().map(|view| view.len).sum())?, 0);
        for view in from.iter().filter(|view| view.len > 0) {
            self.driver.copy(view, &snapshot.slice(at..at + view.len))?;
            at += view.len;
        }
        let event = self.driver.stream.record_event(None).map_err(fault)?;
        let ((sender, taken), stream) = (oneshot::channel(), self.downloads.clone());
        let words = async move {
            taken.await.map_err(|_| Error::Device("a readback was abandoned".into()))?;
            let mut words = zeroed(snapshot.len)?;
            if snapshot.len > 0 {
                driver::download(&stream, &snapshot, &mut words)?;
            }
            Ok(words)
        };
        Ok(Readback::new(
            words,
            Some(Arc::new(Snapshot { event, sender: Mutex::new(Some(sender)) })),
        ))
    }
}

struct Snapshot {
    event: CudaEvent,
    sender: Mutex<Option<oneshot::Sender<()>>>,
}

impl Driver for Snapshot {
    fn drive(&self, block: bool) -> Result<()> {
        if block {
            self.event.synchronize().map_err(fault)?;
        }
        if (block || driver::has_happened(&self.event)?)
            && let Some(sender) = self.sender.lock().take()
        {
            _ = sender.send(());
        }
        Ok(())
    }
}
