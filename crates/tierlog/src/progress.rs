//! A progress bar, drawn only on a terminal and only once the work has proved long.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const QUIET_FOR: Duration = Duration::from_millis(500);

/// It is wiped when it is dropped.
pub struct Progress {
    bar: ProgressBar,
    wanted: bool,
}

impl Progress {
    /// Counts bytes, towards a total if that is known.
    pub fn bytes(total: Option<u64>) -> Self {
        match total {
            Some(_) => Self::new(total, "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left"),
            None => Self::new(total, "{spinner} {bytes}, {bytes_per_sec}"),
        }
    }

    pub fn records(total: u64) -> Self {
        Self::new(Some(total), "{wide_bar} {human_pos} of {human_len} records, {eta} left")
    }

    /// Names each step of the work as it begins.
    pub fn steps() -> Self {
        let steps = Self::new(None, "{spinner} {msg}");
        steps.bar.set_draw_target(ProgressDrawTarget::stderr());
        steps.bar.enable_steady_tick(QUIET_FOR);
        steps
    }

    pub fn begin(&self, step: impl Into<String>) {
        self.bar.set_message(step.into());
    }

    /// For when other output would run through the bar.
    pub fn only_if(self, wanted: bool) -> Self {
        Self { wanted, ..self }
    }

    fn new(total: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates are well formed");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        Self { bar: bar.with_style(style).with_finish(ProgressFinish::AndClear), wanted: true }
    }

    /// For work that learns its size as it goes.
    pub fn set_of(&self, done: u64, total: u64) {
        self.bar.set_length(total);
        self.set(done);
    }

    pub fn set(&self, done: u64) {
        if self.wanted && self.bar.is_hidden() && self.bar.elapsed() > QUIET_FOR {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(done);
    }
}
