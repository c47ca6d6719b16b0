//! What is said on standard error, and the progress bar that it must not run through.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tracing::level_filters::LevelFilter;

/// It is drawn only on a terminal.
static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Shows the warnings of the crates that read the bucket.
pub fn start_log() {
    let log = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(std::io::stderr);
    log.with_target(false).without_time().log_internal_errors(false).init();
}

pub fn say(line: impl Display) {
    // There is nowhere to report that standard error is closed.
    let _ = BAR.suspend(|| writeln!(std::io::stderr(), "{line}"));
}

pub fn warn(line: impl Display) {
    say(format_args!("warning: {line}"));
}

/// As "1 file" or "2 files".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The progress bar, which is wiped when this is dropped. Each offset counts twice: when it is read, and when it is
/// written.
pub struct Bar(());

impl Bar {
    pub fn start(offsets: u64) -> Self {
        let template =
            format!("{{msg:7}} {{wide_bar}} {{percent}}% of {}, {{eta}} left", count(offsets, "record"));
        BAR.set_style(ProgressStyle::with_template(&template).expect("the template is well formed"));
        BAR.reset();
        BAR.set_length(offsets.saturating_mul(2));
        BAR.set_draw_target(ProgressDrawTarget::stderr());
        Self(())
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        BAR.finish_and_clear();
        BAR.set_draw_target(ProgressDrawTarget::hidden());
    }
}

pub fn begin(step: &'static str) {
    BAR.set_message(step);
}

pub fn advance(offsets: u64) {
    BAR.inc(offsets);
}
