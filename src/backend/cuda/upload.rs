//! Writing to a card.
//!
//! A small write travels as a kernel's arguments. A large one is copied into a ring of pinned memory,
//! so that the caller's is free at once. It crosses to a like ring on the card on a stream of its
//! own, while earlier kernels run, and only the last copy into its place takes a turn among those.

use std::collections::VecDeque;

use cudarc::driver::CudaEvent;

use super::{
    Cuda,
    driver::{Driver, THREADS, fault},
    pinned::Pinned,
};
use crate::{
    Result,
    backend::{Buffer, View},
    memory::split,
    shader::layout,
};

/// Words in each ring, which is how far writes can run ahead of the card.
const RING: usize = 1 << 23;
/// Words in one copy at most, so that the card takes one while the host stages the next.
const PART: usize = 1 << 19;

pub(super) struct Uploads {
    pinned: Pinned,
    landing: View,
    /// All the words that have gone round the rings so far.
    head: u64,
    /// Where each part began among those, and when it will have left both rings.
    in_flight: VecDeque<(u64, CudaEvent)>,
}

impl Uploads {
    fn new(cuda: &Cuda) -> Result<Self> {
        let (landing, stream) = (cuda.storage(RING)?, &cuda.driver.stream);
        let pinned = Pinned::new(stream.context().new_stream().map_err(fault)?, RING)?;
        // The landing is allocated in the engine's stream's order.
        pinned.stream.join(stream).map_err(fault)?;
        Ok(Self { pinned, landing, head: 0, in_flight: VecDeque::new() })
    }

    fn send(&mut self, driver: &Driver, to: &View, words: &[u32]) -> Result<()> {
        let (ring, len) = (RING as u64, words.len() as u64);
        if self.head % ring + len > ring {
            self.head = self.head.next_multiple_of(ring);
        }
        while let Some((start, left)) = self.in_flight.front()
            && start + ring < self.head + len
        {
            left.synchronize().map_err(fault)?;
            self.in_flight.pop_front();
        }

        let (start, at) = (self.head, (self.head % ring) as usize);
        // Copies are fastest between aligned addresses.
        self.head += len.next_multiple_of(64);
        let landing = self.landing.slice(at..at + words.len());
        driver.stream.wait(&self.pinned.send(at, words, &landing)?).map_err(fault)?;
        driver.copy(&landing, to)?;
        self.in_flight.push_back((start, driver.stream.record_event(None).map_err(fault)?));
        Ok(())
    }
}

/// Words in one launch at most, since all of its arguments must fit 4 KiB.
const STAGED: usize = 3 * THREADS;

layout! {
    pub(super) struct StageArgs {
        to: u64 as "u32*",
        len: u64,
        words: [u32; STAGED],
    }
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
        if words.len() <= 4 * THREADS {
            return self.stage(to, words);
        }
        let mut slot = self.uploads.lock();
        let uploads = slot.take().map_or_else(|| Uploads::new(self), Ok)?;
        let uploads = slot.insert(uploads);
        split(0..words.len(), PART)
            .try_for_each(|part| uploads.send(&self.driver, &to.slice(part.clone()), &words[part]))
    }

    /// Writes through launches, which need no room in a ring and so never wait for the card.
    pub(super) fn stage(&self, to: &View, words: &[u32]) -> Result<()> {
        split(0..words.len(), STAGED).try_for_each(|part| {
            let (to, len) = (to.slice(part.clone()).address(), part.len());
            let mut args = StageArgs { to, len: len as u64, words: [0; STAGED] };
            args.words[..len].copy_from_slice(&words[part]);
            self.driver.launch("stage", args, 1)
        })
    }
}
