//! Getting a device's readbacks finished, for callers that must not block.

use std::sync::Arc;
#[cfg(not(target_family = "wasm"))]
use std::{collections::VecDeque, sync::Weak};

use wgpu::WasmNotSendSync;

use crate::Result;

/// Makes a device run the callbacks of the work that a readback waits for.
pub(crate) trait Driver: WasmNotSendSync {
    fn drive(&self, block: bool) -> Result<()>;
}

/// A readback's driver, and its place among its device's.
pub(crate) struct Turn {
    pub driver: Arc<dyn Driver>,
    #[cfg(not(target_family = "wasm"))]
    place: (Waiter, u64),
}

/// A browser finishes readbacks by itself.
#[cfg(target_family = "wasm")]
#[derive(Clone, Default)]
pub(crate) struct Waiter(());

#[cfg(target_family = "wasm")]
impl Waiter {
    pub fn enrol(&self, driver: Arc<dyn Driver>) -> Turn {
        Turn { driver }
    }
}

/// The one thread that blocks on a device for all its readbacks. It starts when first needed.
#[cfg(not(target_family = "wasm"))]
#[derive(Clone, Default)]
pub(crate) struct Waiter(Arc<parking_lot::Mutex<Queue>>);

#[cfg(not(target_family = "wasm"))]
#[derive(Default)]
struct Queue {
    thread: Option<rayon::ThreadPool>,
    /// The drivers that the thread has not been given, by their places, which ascend.
    enrolled: VecDeque<(u64, Weak<dyn Driver>)>,
    next_place: u64,
}

#[cfg(not(target_family = "wasm"))]
impl Waiter {
    pub fn enrol(&self, driver: Arc<dyn Driver>) -> Turn {
        let queue = &mut *self.0.lock();
        if queue.enrolled.len() == queue.enrolled.capacity() {
            queue.enrolled.retain(|(_, driver)| driver.strong_count() > 0);
            queue.enrolled.reserve(queue.enrolled.len());
        }
        queue.next_place += 1;
        queue.enrolled.push_back((queue.next_place, Arc::downgrade(&driver)));
        Turn { driver, place: (self.clone(), queue.next_place) }
    }

    /// Has the thread do a job that waits for the work of readback `place`. It first finishes the
    /// readbacks before that, which would otherwise be stuck behind it if they were awaited later.
    pub fn queue(&self, place: u64, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let queue = &mut *self.0.lock();
        let start = || {
            let builder = rayon::ThreadPoolBuilder::new().num_threads(1);
            builder.thread_name(|_| "wgfuse readback".into()).build()
        };
        let thread = queue.thread.take().map_or_else(start, Ok);
        let thread = thread
            .map_err(|cause| crate::Error::Device(format!("no thread to poll it: {cause}")))?;

        let earlier = queue.enrolled.partition_point(|&(other, _)| other < place);
        let earlier = Vec::from_iter(queue.enrolled.drain(..earlier));
        queue.thread.insert(thread).spawn_fifo(move || {
            // Each one's own handle reports any error.
            let drivers = earlier.iter().filter_map(|(_, driver)| driver.upgrade());
            drivers.for_each(|driver| _ = driver.drive(true));
            job();
        });
        Ok(())
    }
}

#[cfg(not(target_family = "wasm"))]
impl Turn {
    /// Has the waiter block on the driver, and then report the outcome.
    pub fn hand_over(self, report: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let Self { driver, place: (waiter, place) } = self;
        waiter.queue(place, move || report(driver.drive(true)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use super::*;

    struct Named(&'static str, Sender<&'static str>);

    impl Driver for Named {
        fn drive(&self, _: bool) -> Result<()> {
            _ = self.1.send(self.0);
            Ok(())
        }
    }

    #[test]
    fn earlier_readbacks_are_finished_first_and_later_ones_left() {
        let (waiter, (sender, driven)) = (Waiter::default(), channel());
        let [_first, dropped, awaited, _later] = ["first", "dropped", "awaited", "later"]
            .map(|name| waiter.enrol(Arc::new(Named(name, sender.clone()))));
        drop(dropped);
        awaited.hand_over(move |_| _ = sender.send("reported")).unwrap();
        assert!(driven.iter().take(3).eq(["first", "awaited", "reported"]));
    }
}
