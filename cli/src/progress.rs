//! Showing how long work goes: as a bar on a terminal, and otherwise as a line now and then.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use wgfuse::run::Event;

use crate::{interrupt, output::note};

pub struct Progress {
    pub bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn new() -> Self {
        Self { bar: ProgressBar::hidden(), last_line: Instant::now() }
    }

    /// Starts a bar over `len` of `unit`. It is cleared when it is dropped.
    pub fn start(&mut self, len: u64, unit: &str) {
        let template =
            format!("{{wide_bar}} {{human_pos}}/{{human_len}} {unit}, {{msg}}{{eta}} left");
        let style = ProgressStyle::with_template(&template);
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        *self = Self::new();
        self.bar = ProgressBar::new(len).with_style(style).with_finish(ProgressFinish::AndClear);
        self.bar.enable_steady_tick(Duration::from_millis(250));
    }

    /// Where no bar is drawn, prints a line if this is a milestone or there has been none for a while.
    pub fn log(&mut self, is_milestone: bool, line: impl FnOnce() -> String) {
        const SILENCE: Duration = Duration::from_secs(30);
        if self.bar.is_hidden() && (is_milestone || self.last_line.elapsed() >= SILENCE) {
            note(line());
            self.last_line = Instant::now();
        }
    }

    pub fn note(&self, line: impl std::fmt::Display) {
        self.bar.suspend(|| note(line));
    }

    /// Shows the events of any pass over data, and stops the work after Ctrl-C.
    pub fn show(&mut self, event: Event<'_>) -> ControlFlow<()> {
        match event {
            Event::Read { done, rows, .. } if done == rows => *self = Self::new(),
            Event::Read { done: 0, rows, .. } => self.start(rows as u64, "rows"),
            Event::Read { label, done, rows, .. } => {
                self.bar.set_position(done as u64);
                self.log(false, || format!("row {done}/{rows} of {label}"));
            }
            Event::Dropped { label, count, rows, limit, .. } => self.note(format_args!(
                "dropped {count} of the {rows} rows of {label}, for a norm above {limit:?}"
            )),
            Event::Warning(warning) => self.note(format_args!("warning: {warning}")),
            _ => {}
        }
        interrupt::flow()
    }
}
