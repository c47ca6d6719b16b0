//! `serve --dev`: a broker for other programs' tests, which leaves nothing behind however it ends.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;
use tierlog_storage::config::Layers;

/// A directory that is removed when this is dropped, or when the process is killed.
pub struct Scratch {
    _directory: TempDir,
    /// A shell that removes the directory once its input closes. An image with no shell goes without.
    cleaner: Option<Child>,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(cleaner) = &mut self.cleaner {
            // This fails only if it has ended already.
            let _ = cleaner.kill().and_then(|()| cleaner.wait());
        }
    }
}

/// Adds settings that go below every other layer.
pub fn add_settings(layers: &mut Layers) -> Result<Scratch> {
    let directory =
        TempDir::with_prefix("tierlog-").context("cannot make a temporary directory for --dev")?;
    let inside = |name| directory.path().join(name).display().to_string();
    for (key, value) in [
        ("storage.data_dir", &*inside("local")),
        ("storage.segment_size", "16MiB"),
        ("bucket.url", &*inside("bucket")),
        ("bucket.create", "true"),
        ("auth.allow_anonymous", "true"),
    ] {
        layers.set(key, value, "--dev");
    }
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"read -r _; command -p rm -rf -- "$0""#]).arg(directory.path());
    // In a process group of its own, it outlives a signal to the broker's group.
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    Ok(Scratch { cleaner: shell.spawn().ok(), _directory: directory })
}

/// The line that tells a test where the broker is.
pub fn announcement(options: &tierlog_http::Options) -> String {
    format!("{}\n", serde_json::json!({"kafka": options.kafka_addresses.join(","), "http": options.url}))
}
