use std::{
    fmt,
    future::{Future, ready},
    pin::Pin,
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;
use wgpu::WasmNotSend;

use super::waiter::Turn;
use crate::{Error, Result};

#[cfg(not(target_family = "wasm"))]
pub(crate) type Boxed<T> = futures::future::BoxFuture<'static, T>;
#[cfg(target_family = "wasm")]
pub(crate) type Boxed<T> = futures::future::LocalBoxFuture<'static, T>;

/// A value on its way from the back end.
///
/// Await it, [`wait`](Self::wait) for it, or [`try_take`](Self::try_take) it once a frame. Each of
/// them polls the device itself. It holds what had been submitted when it was made, whatever is
/// submitted later, and it may be dropped at any time.
///
/// On native targets, a value of over a megabyte is put together on a thread of its own, unless it is
/// waited for. So no try takes long, and an executor is not held up.
///
/// ```
/// use wgfuse::{Engine, Params};
///
/// let w = Params::builder().add("w", [1]).build(&Engine::auto()?)?.weights("w")?;
/// let mut earlier = w.read();
/// w.write(&[7.0])?;
/// let values = loop {
///     match earlier.try_take() {
///         Some(values) => break values?,
///         None => std::thread::yield_now(), // or draw a frame
///     }
/// };
/// assert_eq!(values, [0.0]);
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[must_use = "a readback's errors, too, arrive only when it is awaited, waited for or tried"]
pub struct Readback<T> {
    /// `None` once taken. The lock is never contended; it makes the handle `Sync`.
    future: Mutex<Option<Boxed<Result<T>>>>,
    turn: Option<Turn>,
    /// The outcome of the waiter's driving the device while a task awaits.
    #[cfg(not(target_family = "wasm"))]
    helper: Option<futures::channel::oneshot::Receiver<Result<()>>>,
    /// Set while finishing it would take long. It is [`Self::offload`], whose bounds a poll lacks.
    #[cfg(not(target_family = "wasm"))]
    offload: Option<fn(Self) -> Self>,
}

impl<T: WasmNotSend + 'static> Readback<T> {
    pub(crate) fn new(
        future: impl Future<Output = Result<T>> + WasmNotSend + 'static,
        turn: Option<Turn>,
    ) -> Self {
        Self {
            future: Mutex::new(Some(Box::pin(future))),
            turn,
            #[cfg(not(target_family = "wasm"))]
            helper: None,
            #[cfg(not(target_family = "wasm"))]
            offload: None,
        }
    }

    /// Notes that finishing it goes through about this many words on the host.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn handling(mut self, words: usize) -> Self {
        /// These take a fraction of a millisecond.
        const FEW: usize = 1 << 18;
        if words > FEW {
            self.offload = Some(Self::offload);
        }
        self
    }

    #[cfg(target_family = "wasm")]
    pub(crate) fn handling(self, _: usize) -> Self {
        self
    }

    /// The same value, from a thread that waits for it.
    #[cfg(not(target_family = "wasm"))]
    fn offload(self) -> Self {
        let (sender, value) = futures::channel::oneshot::channel();
        let thread = std::thread::Builder::new().name("wgfuse large read".into());
        let failed = |cause: &dyn fmt::Display| {
            Error::Device(format!("a readback's thread failed: {cause}"))
        };
        match thread.spawn(move || _ = sender.send(self.wait())) {
            Ok(_) => Self::new(async move { value.await.map_err(|cause| failed(&cause))? }, None),
            Err(cause) => Self::ready(Err(failed(&cause))),
        }
    }

    pub(crate) fn ready(value: Result<T>) -> Self {
        Self::new(ready(value), None)
    }

    /// Carries a failure to start inside the handle, so that callers have one result to check.
    pub(crate) fn start(begin: impl FnOnce() -> Result<Self>) -> Self {
        begin().unwrap_or_else(|error| Self::ready(Err(error)))
    }

    pub(crate) fn map<U: WasmNotSend + 'static>(
        mut self,
        convert: impl FnOnce(T) -> Result<U> + WasmNotSend + 'static,
    ) -> Readback<U> {
        let turn = self.turn.take();
        #[cfg(not(target_family = "wasm"))]
        let words = self.offload.take().map_or(0, |_| usize::MAX);
        #[cfg(target_family = "wasm")]
        let words = 0;
        Readback::new(async { convert(self.await?) }, turn).handling(words)
    }
}

impl<T> Readback<T> {
    /// The result if it has arrived, without blocking. It is handed out once; later calls err.
    pub fn try_take(&mut self) -> Option<Result<T>> {
        match self.check(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }

    /// Blocks until the result arrives.
    ///
    /// # Errors
    /// Whatever the call that made this handle documents, or a late error of the device's.
    #[cfg(not(target_family = "wasm"))]
    pub fn wait(mut self) -> Result<T> {
        self.offload = None;
        if let Some(turn) = self.turn.take() {
            turn.driver.drive(true)?;
        }
        pollster::block_on(self)
    }

    fn check(&mut self, context: &mut Context<'_>) -> Poll<Result<T>> {
        #[cfg(not(target_family = "wasm"))]
        if let Some(offload) = self.offload.take() {
            let future = Mutex::new(self.future.get_mut().take());
            *self = offload(Self { future, turn: self.turn.take(), helper: None, offload: None });
        }
        let slot = self.future.get_mut();
        let Some(future) = slot else {
            return Poll::Ready(Err(Error::Stale("the readback has already been taken".into())));
        };
        let result = match self.turn.as_ref().map_or(Ok(()), |turn| turn.driver.drive(false)) {
            Ok(()) => std::task::ready!(future.as_mut().poll(context)),
            Err(error) => Err(error),
        };
        // The turn is kept, since dropping the last hold on an engine's pinned memory may block.
        *slot = None;
        Poll::Ready(result)
    }

    /// Has the waiter block on the device, so that the awaiting task neither spins nor stalls its
    /// executor. Ready only if driving fails.
    #[cfg(not(target_family = "wasm"))]
    fn help(&mut self, context: &mut Context<'_>) -> Poll<Error> {
        if let Some(turn) = self.turn.take() {
            let (sender, receiver) = futures::channel::oneshot::channel();
            if let Err(error) = turn.hand_over(|outcome| _ = sender.send(outcome)) {
                return Poll::Ready(error);
            }
            self.helper = Some(receiver);
        }
        match self.helper.as_mut().map(|helper| Pin::new(helper).poll(context)) {
            Some(Poll::Ready(Ok(Err(error)))) => return Poll::Ready(error),
            Some(Poll::Ready(_)) => self.helper = None,
            Some(Poll::Pending) | None => {}
        }
        Poll::Pending
    }
}

impl<T> Future for Readback<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        match self.check(context) {
            #[cfg(not(target_family = "wasm"))]
            Poll::Pending => self.help(context).map(Err),
            result => result,
        }
    }
}

impl<T> fmt::Debug for Readback<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Readback").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_try_does_only_a_little_work_itself() {
        for (words, is_elsewhere) in [(1000, false), (1 << 20, true)] {
            let here = std::thread::current().id();
            let work = Readback::ready(Ok(())).handling(words);
            let mut work = work.map(move |()| Ok(std::thread::current().id() != here));
            let outcome = std::iter::repeat_with(|| work.try_take()).flatten().next();
            assert_eq!(outcome.unwrap().unwrap(), is_elsewhere);
        }
    }
}
