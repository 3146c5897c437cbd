use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::note;

/// A bar over `len` of `unit`, drawn only on a terminal and cleared when it is dropped.
pub fn bar(len: u64, unit: &str) -> ProgressBar {
    let template = format!("{{wide_bar}} {{human_pos}}/{{human_len}} {unit}, {{msg}}{{eta}} left");
    let style = ProgressStyle::with_template(&template);
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(len).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

/// Lines that stand in for a bar where it is not drawn, as in a batch job's log.
pub struct Log {
    last: Instant,
}

impl Log {
    pub fn start() -> Self {
        Self { last: Instant::now() }
    }

    /// Prints a line if this is a milestone, or if there has been none for a while.
    pub fn tell(&mut self, bar: &ProgressBar, is_milestone: bool, line: impl FnOnce() -> String) {
        const SILENCE: Duration = Duration::from_secs(30);
        if bar.is_hidden() && (is_milestone || self.last.elapsed() >= SILENCE) {
            note(line());
            self.last = Instant::now();
        }
    }
}
