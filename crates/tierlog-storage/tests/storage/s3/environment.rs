//! Starts in a process of their own, since keys come from the environment, which a test cannot safely change.
//!
//! The process is a copy of the running test, which must begin with `if is_the_child().await { return; }`.

use std::path::PathBuf;
use std::process::Command;

use tierlog_storage::Config;

use super::place::{Endpoint, expect, write};

/// Holds the child's `[bucket]` section.
const SETTINGS: &str = "TIERLOG_TEST_CHILD_SETTINGS";
const RECORDS: &str = "TIERLOG_TEST_CHILD_RECORDS";
const REFUSAL: &str = "refusal: ";

/// In the child, does the main job: it writes, archives, reads cold, and restores from the bucket alone.
pub async fn is_the_child() -> bool {
    let Ok(settings) = std::env::var(SETTINGS) else { return false };
    let records = std::env::var(RECORDS).unwrap().parse().unwrap();
    let bucket = Config::from_toml(&format!("[bucket]\n{settings}")).unwrap().tiered.bucket;
    let place = Endpoint::new(String::new(), "", "").place().with(|options| options.bucket = bucket);
    let config = place.new_disk();
    let problems = config.tiered.problems.clone();
    let waits = crate::support::until(async || !problems.list().is_empty());
    let opened = tokio::select! {
        opened = tierlog_storage::open(config) => opened.map_err(|error| error.to_string()),
        () = waits => Err(problems.list().join("; ")),
    };
    match opened {
        Err(refusal) => println!("\n{REFUSAL}{refusal}"),
        Ok(store) => {
            store.create_shard("n", "s").await.unwrap();
            write(&store, 0..records).await;
            let offload = tokio::time::timeout(std::time::Duration::from_secs(90), store.offload(true));
            offload.await.unwrap_or_else(|_| panic!("{:?}", problems.list())).unwrap();
            expect(&store, records).await;
            store.close().await.unwrap();
            place.restores(records).await;
        }
    }
    true
}

/// A home directory, and all the variables that a child has.
pub struct Environment {
    home: tempfile::TempDir,
    variables: Vec<(String, String)>,
    records: u64,
}

impl Environment {
    pub fn new(variables: &[(&str, &str)]) -> Self {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Self { home: tempfile::tempdir().unwrap(), variables, records: 1 }
    }

    pub fn with_records(self, records: u64) -> Self {
        Self { records, ..self }
    }

    /// Adds a file to the home directory, which is also the working directory.
    pub fn with_file(self, name: &str, contents: &str) -> Self {
        let path: PathBuf = self.home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
        self
    }

    /// Does the main job with these lines of `[bucket]`, or gives why the start was refused or waits.
    pub async fn run(&self, settings: &str) -> Result<(), String> {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", &test, "--nocapture"]).current_dir(self.home.path());
        child.env_clear().envs(std::env::vars().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        child.envs(self.variables.clone()).env("HOME", self.home.path());
        child.env(SETTINGS, settings).env(RECORDS, self.records.to_string());
        let ran = tokio::task::spawn_blocking(move || child.output()).await.unwrap().unwrap();
        let output = String::from_utf8_lossy(&ran.stdout);
        assert!(output.contains("1 passed"), "{output}{}", String::from_utf8_lossy(&ran.stderr));
        assert!(!output.contains("hunter"), "{output}");
        output.lines().find_map(|line| line.strip_prefix(REFUSAL)).map_or(Ok(()), |line| Err(line.to_owned()))
    }

    /// Checks that the start is refused with each of these words, and does not blame `bucket.url`.
    pub async fn is_refused(&self, settings: &str, words: &[&str]) {
        let line = self.run(settings).await.unwrap_err();
        assert!(words.iter().all(|words| line.contains(words)), "{words:?}: {line}");
        assert!(!line.contains("check that bucket.url"), "{line}");
    }
}
