//! Reading from a card.
//!
//! A small read is copied straight into a slot of pinned memory, in the stream's order. A large one
//! takes a snapshot on the card, which the waiter brings over on another stream while later kernels
//! run. Either way the caller only looks whether it has arrived.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use futures::channel::oneshot;
use parking_lot::Mutex;

use super::{
    Cuda,
    driver::fault,
    pinned::{Arriving, Pinned},
};
use crate::{
    Error, Result,
    backend::{
        Readback, Spares, View,
        waiter::{Driver, Waiter},
    },
    memory::{split, zeroed},
};

/// Words in a small read at most, and how many of those can be under way.
const SLOT: usize = 1 << 13;
const SLOTS: usize = 32;
/// Words in each half of the memory for large reads. One fills while the host empties the other.
const PART: usize = 1 << 19;

pub(super) struct Downloads {
    slots: Mutex<Pinned>,
    free_slots: Mutex<Vec<usize>>,
    halves: Mutex<Pinned>,
    snapshots: Spares,
    waiter: Waiter,
}

type Words = oneshot::Sender<Result<Vec<u32>>>;

impl Downloads {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let beside = stream.context().new_stream().map_err(fault)?;
        Ok(Self {
            slots: Pinned::new(stream.clone(), SLOTS * SLOT)?.into(),
            free_slots: Mutex::new((0..SLOTS).collect()),
            halves: Pinned::new(beside, 2 * PART)?.into(),
            snapshots: Spares::default(),
            waiter: Waiter::default(),
        })
    }

    /// The first `len` words of a snapshot that has been taken.
    fn bring(&self, snapshot: &View, len: usize) -> Result<Vec<u32>> {
        let (mut words, pinned) = (zeroed(len)?, &mut *self.halves.lock());
        let mut parts = split(0..len, PART).map(|part| snapshot.slice(part)).enumerate();
        let mut fetch_next = |pinned: &mut Pinned| {
            parts.next().map(|(turn, part)| pinned.fetch(turn % 2 * PART, &[part])).transpose()
        };
        let (mut next, mut targets) = (fetch_next(pinned)?, words.chunks_mut(PART));
        while let Some((arriving, to)) = next.zip(targets.next()) {
            next = fetch_next(pinned)?;
            to.copy_from_slice(pinned.arrived(&arriving)?);
        }
        Ok(words)
    }
}

impl Cuda {
    pub(super) fn download(&self, from: &[View]) -> Result<Readback<Vec<u32>>> {
        let (downloads, (sender, words)) = (self.downloads.clone(), oneshot::channel());
        let len = from.iter().map(|view| view.len).sum();
        let index = (len <= SLOT).then(|| downloads.free_slots.lock().pop()).flatten();
        let turn = match index {
            Some(index) => {
                let slot = Slot { downloads, index };
                let arriving = slot.downloads.slots.lock().fetch(index * SLOT, from)?;
                let read = SmallRead { slot, arriving, sender: Mutex::new(Some(sender)) };
                Some(self.downloads.waiter.enrol(Arc::new(read)))
            }
            None => self.start_large_read(from, len, sender).map(|()| None)?,
        };
        let abandoned = |_| Error::Device("a readback was abandoned".into());
        Ok(Readback::new(async move { words.await.map_err(abandoned)? }, turn).handling(len))
    }

    fn start_large_read(&self, from: &[View], len: usize, sender: Words) -> Result<()> {
        let downloads = self.downloads.clone();
        let snapshot = downloads.snapshots.take(len).map_or_else(|| self.storage(len), Ok)?;
        let mut at = 0;
        for view in from.iter().filter(|view| view.len > 0) {
            self.driver.copy(view, &snapshot.slice(at..at + view.len))?;
            at += view.len;
        }
        let taken = self.driver.stream.record_event(None).map_err(fault)?;

        self.downloads.waiter.queue(u64::MAX, move || {
            if !sender.is_canceled() {
                let taken = taken.synchronize().map_err(fault);
                let words = taken.and_then(|()| downloads.bring(&snapshot, len));
                if words.is_ok() {
                    downloads.snapshots.give(snapshot);
                }
                _ = sender.send(words);
            }
        })
    }
}

/// It is free again as soon as it is dropped, since the next copy into it comes later in the stream.
struct Slot {
    downloads: Arc<Downloads>,
    index: usize,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.downloads.free_slots.lock().push(self.index);
    }
}

struct SmallRead {
    slot: Slot,
    arriving: Arriving,
    sender: Mutex<Option<Words>>,
}

impl Driver for SmallRead {
    fn drive(&self, block: bool) -> Result<()> {
        if block {
            self.arriving.done.synchronize().map_err(fault)?;
        }
        if self.arriving.done.try_is_complete().map_err(fault)?
            && let Some(sender) = self.sender.lock().take()
        {
            let mut slots = self.slot.downloads.slots.lock();
            _ = sender.send(slots.arrived(&self.arriving).map(<[_]>::to_vec));
        }
        Ok(())
    }
}
