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
    /// All of a launch's arguments must fit 4 KiB.
    words: [[u32; THREADS]; 3],
}

impl Cuda {
    /// Memory for `len` zeros.
    pub(super) fn storage(&self, len: usize) -> Result<View> {
        Ok(Buffer::Cuda(self.driver.allocate(len)?).whole().slice(0..len))
    }

    /// Never waits, since a stateless step makes its tables with it.
    pub(super) fn filled(&self, words: &[u32]) -> Result<View> {
        let view = self.storage(words.len())?;
        self.stage(&view, words).map(|()| view)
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
        split(0..words.len(), 3 * THREADS).try_for_each(|part| {
            let (to, len) = (to.slice(part.clone()).address(), part.len());
            let mut args = StageArgs { to, len: len as u64, words: Zeroable::zeroed() };
            args.words.as_flattened_mut()[..len].copy_from_slice(&words[part]);
            self.driver.launch("stage", args, 1)
        })
    }

    fn joined(&self, views: &[View], len: usize) -> Result<View> {
        let (whole, mut at) = (self.storage(len)?, 0);
        for view in views.iter().filter(|view| view.len > 0) {
            self.driver.copy(view, &whole.slice(at..at + view.len))?;
            at += view.len;
        }
        Ok(whole)
    }

    /// Takes a copy on the card now, and brings that to the host once it is wanted and ready.
    pub(super) fn download(&self, from: &[View]) -> Result<Readback<Vec<u32>>> {
        let len = from.iter().map(|view| view.len).sum();
        let snapshot = (len > 0).then(|| self.joined(from, len)).transpose()?;
        let event = self.driver.stream.record_event(None).map_err(fault)?;
        let ((sender, taken), stream) = (oneshot::channel(), self.downloads.clone());
        let words = async move {
            taken.await.map_err(|_| Error::Device("a readback was abandoned".into()))?;
            let mut words = zeroed(len)?;
            if let Some(snapshot) = snapshot {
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
