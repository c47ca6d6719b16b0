//! The log, on standard error.

use std::io;
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

/// Starts the log, once. Libraries are logged only from `warn` up, since their other messages may quote requests.
pub fn start(format: Format, level: LevelFilter) {
    FORMAT.get_or_init(|| {
        let filter = Targets::new()
            .with_default(level.min(LevelFilter::WARN))
            .with_target("tierlog", level)
            // These lines come only with `auth.audit_log = "-"`, and no `log.level` may lose them.
            .with_target("audit", LevelFilter::INFO);
        // Reporting a failed write would write to standard error again, and panic.
        let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        let log = tracing_subscriber::registry().with(filter);
        match format {
            Format::Text => {
                log.with(lines.with_target(false).with_ansi(console::colors_enabled_stderr())).init()
            }
            Format::Json => log.with(lines.json().flatten_event(true)).init(),
        }
        format
    });
}

/// Says why the command failed, in a form that whatever reads the log can parse.
pub fn report_failure(why: &str) {
    match FORMAT.get() {
        Some(Format::Json) => tracing::error!("{why}"),
        _ => output::say(format_args!("error: {why}")),
    }
}
