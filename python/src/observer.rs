//! Long work on another thread, whose news Python hears on the caller's. Only there can it answer Ctrl-C.

use std::{
    ops::ControlFlow,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use pyo3::{exceptions::PyKeyboardInterrupt, prelude::*};
use wgfuse::run::{Event, Warning};

use crate::{error::Result, fork, pool};

/// The least time between two reports of progress.
const INTERVAL: Duration = Duration::from_millis(50);

/// Each is a dict of its fields.
#[derive(IntoPyObject)]
enum News {
    Read { label: &'static str, done: usize, total: usize },
    Started { label: &'static str, done: u64, total: u64 },
    Stepped { done: u64, fvu: Option<f32>, validation_fvu: Option<f64>, dead: Option<usize> },
    Warning { warning: String },
}

impl News {
    /// If an event is any. Mere progress is, only if it is time for some.
    fn of(event: Event<'_>, is_time: bool) -> Option<Self> {
        Some(match event {
            Event::Read { label, done, rows, .. } if is_time || done == 0 => {
                Self::Read { label, done, total: rows }
            }
            Event::Started { step, steps, .. } => {
                Self::Started { label: "", done: step, total: steps }
            }
            Event::Stepped { step, milestone, metrics, validation_fvu, .. }
                if is_time || milestone =>
            {
                let (fvu, dead) = (metrics.and_then(|it| it.fvu), metrics.map(|it| it.dead));
                Self::Stepped { done: step, fvu, validation_fvu, dead }
            }
            Event::Warning(warning) => Self::Warning { warning: advised(&warning) },
            _ => return None,
        })
    }
}

/// A warning, with what to do about it in Python's terms.
pub fn advised(warning: &Warning) -> String {
    match warning {
        Warning::Outliers { .. } => format!("{warning}: try drop_outliers=4"),
        Warning::NoBetterThanTheMean => format!("{warning}: try another lr"),
        _ => warning.to_string(),
    }
}

pub type Observe<'a> = &'a mut dyn FnMut(Event<'_>) -> ControlFlow<()>;

/// Calls `hear` with the work's news. Whatever that or a signal's handler raises stops the work, and is
/// raised once it has stopped. The work stands still during each call, and a fork waits for the next.
pub fn watch<T: Send>(
    hear: &Bound<'_, PyAny>,
    work: impl FnOnce(Observe<'_>) -> Result<T> + Send,
) -> Result<T> {
    // It has threads of its own, since a handler may call the library while it holds one.
    let (py, pool) = (hear.py(), pool::new(0)?);
    let ((tell, news), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    let mut last = Instant::now();
    let mut observe = move |event: Event<'_>| {
        let Some(next) = News::of(event, last.elapsed() >= INTERVAL) else {
            return ControlFlow::Continue(());
        };
        let flow = tell.send(next).ok().and_then(|()| answers.recv().ok());
        last = Instant::now();
        flow.unwrap_or(ControlFlow::Break(()))
    };

    let (mut unforked, mut raised) = (fork::hold_back(py).map(Some)?, Ok(()));
    let outcome = thread::scope(|scope| {
        let worker =
            scope.spawn(move || pool.install(move || pool::guarded(|| work(&mut observe))));
        let (mut news, answer) = (news, answer);
        loop {
            let next;
            (next, news) = py.detach(move || (news.recv(), news));
            let Ok(next) = next else { break };
            drop(unforked.take());
            if raised.is_ok() {
                raised = py.check_signals().and_then(|()| hear.call1((next,)).map(drop));
            }
            unforked = fork::hold_back(py).ok();
            _ = answer.send(if raised.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            });
        }
        py.detach(|| worker.join()).expect("its panics are errors")
    });
    drop(unforked);
    // A run that could not save itself must say so, with what stopped it as the cause.
    match (raised, outcome) {
        (Ok(()), outcome) => outcome,
        (Err(raised), Err(failure)) if !failure.is::<PyKeyboardInterrupt>(py) => {
            let failure = PyErr::from(failure);
            failure.set_cause(py, Some(raised));
            Err(failure.into())
        }
        (Err(raised), _) => Err(raised.into()),
    }
}
