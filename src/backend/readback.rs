use std::{
    fmt,
    future::{Future, ready},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;
use wgpu::{WasmNotSend, WasmNotSendSync};

use crate::{Error, Result};

#[cfg(not(target_family = "wasm"))]
pub(crate) type Boxed<T> = futures::future::BoxFuture<'static, T>;
#[cfg(target_family = "wasm")]
pub(crate) type Boxed<T> = futures::future::LocalBoxFuture<'static, T>;

/// Makes a native device run the callbacks of the work that a readback waits for.
pub(crate) trait Driver: WasmNotSendSync {
    fn drive(&self, block: bool) -> Result<()>;
}

/// A value on its way from the back end.
///
/// Await it, [`wait`](Self::wait) for it, or [`try_take`](Self::try_take) it once a frame. Each of
/// them polls the device itself. It holds what had been submitted when it was made, whatever is
/// submitted later, and it may be dropped at any time.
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
    driver: Option<Arc<dyn Driver>>,
    /// The outcome of the thread that drives the device while a task awaits.
    #[cfg(not(target_family = "wasm"))]
    helper: Option<futures::channel::oneshot::Receiver<Result<()>>>,
}

impl<T: WasmNotSend + 'static> Readback<T> {
    pub(crate) fn new(
        future: impl Future<Output = Result<T>> + WasmNotSend + 'static,
        driver: Option<Arc<dyn Driver>>,
    ) -> Self {
        Self {
            future: Mutex::new(Some(Box::pin(future))),
            driver,
            #[cfg(not(target_family = "wasm"))]
            helper: None,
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
        let driver = self.driver.take();
        Readback::new(async { convert(self.await?) }, driver)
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
        if let Some(driver) = self.driver.take() {
            driver.drive(true)?;
        }
        pollster::block_on(self)
    }

    fn check(&mut self, context: &mut Context<'_>) -> Poll<Result<T>> {
        let slot = self.future.get_mut();
        let Some(future) = slot else {
            return Poll::Ready(Err(Error::Stale("the readback has already been taken".into())));
        };
        let result = match self.driver.as_ref().map_or(Ok(()), |driver| driver.drive(false)) {
            Ok(()) => std::task::ready!(future.as_mut().poll(context)),
            Err(error) => Err(error),
        };
        *slot = None;
        Poll::Ready(result)
    }

    /// Has a thread block on the device, so that the awaiting task neither spins nor stalls its
    /// executor. Ready only if driving fails.
    #[cfg(not(target_family = "wasm"))]
    fn help(&mut self, context: &mut Context<'_>) -> Poll<Error> {
        if let Some(driver) = self.driver.take() {
            let (sender, receiver) = futures::channel::oneshot::channel();
            let thread = std::thread::Builder::new().name("wgfuse readback".into());
            if let Err(cause) = thread.spawn(move || sender.send(driver.drive(true))) {
                return Poll::Ready(Error::Device(format!("no thread to poll it: {cause}")));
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
