//! Where the audit log's lines go: a file, or the broker's own log.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::Serialize;
use tierlog_core::{Result, err};

pub(super) enum Sink {
    BrokerLog,
    File { path: PathBuf, state: Mutex<State> },
}

pub(super) struct State {
    file: File,
    /// Why the last line was lost, if it was.
    failure: Option<io::Error>,
}

#[derive(Serialize)]
struct Line<'a, E, M> {
    time: String,
    #[serde(flatten)]
    event: &'a E,
    #[serde(flatten)]
    more: &'a M,
}

impl Sink {
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::BrokerLog);
        }
        Ok(Self::File {
            path: path.to_owned(),
            state: Mutex::new(State { file: open_file(path)?, failure: None }),
        })
    }

    pub fn write(&self, event: &impl Serialize, more: &impl Serialize) {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let line =
            serde_json::to_string(&Line { time, event, more }).expect("a line has only strings as names");
        let line = harmless(&line);
        let Self::File { state, .. } = self else { return tracing::info!(target: "audit", "{line}") };
        let mut state = state.lock();
        // The line before may have been cut short by a full disk.
        let start = if state.failure.is_some() { "\n" } else { "" };
        state.failure = state.file.write_all(format!("{start}{line}\n").as_bytes()).err();
    }

    pub fn reopen_if_moved(&self) -> Result<()> {
        let Self::File { path, state } = self else { return Ok(()) };
        let id = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
        let open_id = id(state.lock().file.metadata());
        if id(fs::metadata(path)) != open_id {
            let file = open_file(path)?;
            *state.lock() = State { file, failure: None };
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let Self::File { path, state } = self else { return Ok(()) };
        state
            .lock()
            .failure
            .as_ref()
            .map_or(Ok(()), |error| Err(err!(Unavailable, "cannot write to {path:?}: {error}")))
    }
}

fn open_file(path: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).mode(0o600).open(path);
    file.map_err(|error| err!(Config, "cannot open {path:?} (auth.audit_log): {error}"))
}

/// JSON escapes only the C0 controls. Terminals obey the C1 ones too, and other characters end a line or reorder it.
fn harmless(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                // Writing to a `String` cannot fail.
                let _ = write!(text, "\\u{:04x}", u32::from(character));
            }
            _ => text.push(character),
        }
    }
    text
}
