//! Brokers on free ports in temporary directories, and commands to run against them.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub const MEMORY: &str = "--set storage.storage_type=memory";
const FREE_PORTS: &str = "--set kafka.listen=127.0.0.1:0 --set http.listen=127.0.0.1:0";

/// Polls until there is an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// `tierlog` with these arguments, split at spaces, in a directory and an empty environment.
pub fn tierlog(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tierlog"));
    command.args(arguments.split_whitespace()).current_dir(directory).env_clear().stdin(Stdio::null());
    command.env("TMPDIR", directory);
    // A build with the rocksdb feature may link a library that is outside the system's directories.
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    command
}

/// `tierlog serve` on free ports, with small segments.
pub fn serve(directory: &Path, arguments: &str) -> Command {
    tierlog(directory, &format!("serve {FREE_PORTS} --set storage.segment_size=1MiB {arguments}"))
}

/// Says that a test is skipped for want of a service, unless `TIERLOG_TEST_REQUIRE` lists that service.
pub fn skip(service: &str) {
    let required = std::env::var("TIERLOG_TEST_REQUIRE").unwrap_or_default();
    assert!(!required.split(',').any(|listed| listed == service), "{service} is required, and missing");
    // Not `eprintln!`, whose output is hidden when a test passes.
    writeln!(std::io::stderr(), "skipped: there is no {service}").unwrap();
}

/// kcat, if it is installed.
pub fn kcat(broker: &Broker, arguments: &str) -> Option<Command> {
    Command::new("kcat").arg("-V").output().map_err(|_| skip("kcat")).ok()?;
    let mut command = Command::new("kcat");
    command.args(["-q", "-b", &broker.kafka[0]]).args(arguments.split_whitespace()).stdin(Stdio::null());
    Some(command)
}

pub trait Run {
    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self;
    fn start(&mut self) -> Process;

    /// Its standard output. It must succeed.
    #[track_caller]
    fn ok(&mut self) -> String {
        let mut process = self.start();
        assert!(process.wait().success(), "{}", process.stderr());
        process.stdout()
    }

    /// Its standard error. It must succeed.
    #[track_caller]
    fn says(&mut self) -> String {
        let mut process = self.start();
        assert!(process.wait().success(), "{}", process.stderr());
        process.stderr()
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// It must fail, with these words in its last line, which is given.
    #[track_caller]
    fn fails_with(&mut self, words: &str) -> String {
        self.start().fails_with(words)
    }
}

impl Run for Command {
    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).and_then(|()| file.rewind()).unwrap();
        self.stdin(file)
    }

    fn start(&mut self) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let into = |file: &NamedTempFile| File::create(file).unwrap();
        Process { child: self.stdout(into(&stdout)).stderr(into(&stderr)).spawn().unwrap(), stdout, stderr }
    }
}

/// It is killed when it is dropped.
pub struct Process {
    pub child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to end", || self.child.try_wait().unwrap())
    }

    /// All that it prints, whether or not it succeeds.
    pub fn wait_for_stdout(&mut self) -> String {
        self.wait();
        self.stdout()
    }

    #[track_caller]
    pub fn fails_with(&mut self, words: &str) -> String {
        let status = self.wait();
        let stderr = self.stderr();
        let last = stderr.lines().last().unwrap_or_default();
        assert!(status.code() == Some(1) && last.contains(words), "{status}, and no {words:?} in: {stderr}");
        last.to_owned()
    }

    /// Waits for an event in a JSON log.
    #[track_caller]
    pub fn logged(&mut self, message: &str) -> Value {
        wait_for(message, || {
            let ended = self.child.try_wait().unwrap();
            let log = self.stderr();
            let mut events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let found = events.find(|event| event["message"] == message);
            assert!(found.is_some() || ended.is_none(), "it ended before {message:?}: {log}");
            found
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This fails only if it has ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Broker {
    pub process: Process,
    pub kafka: Vec<String>,
    pub http: String,
    pub directory: PathBuf,
    _own_directory: Option<TempDir>,
}

impl Broker {
    /// A ready broker in a directory of its own.
    pub fn start(arguments: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let broker = Self::start_in(directory.path(), arguments);
        Self { _own_directory: Some(directory), ..broker }
    }

    pub fn start_in(directory: &Path, arguments: &str) -> Self {
        let mut broker = Self::listening_in(directory, arguments);
        broker.process.logged("ready");
        broker
    }

    /// A broker that may not be ready yet.
    pub fn listening_in(directory: &Path, arguments: &str) -> Self {
        let mut process = serve(directory, &format!("--set log.format=json {arguments}")).start();
        let event = process.logged("listening");
        let kafka = event["kafka"].as_str().unwrap().split(',').map(str::to_owned).collect();
        let http = event["http"].as_str().unwrap().to_owned();
        Self { process, kafka, http, directory: directory.to_owned(), _own_directory: None }
    }

    /// A command that reaches this broker, in its directory.
    pub fn run(&self, arguments: &str) -> Command {
        let mut command = tierlog(&self.directory, arguments);
        command.env("TIERLOG_SERVER", format!("http://{}", self.http));
        command
    }

    /// The figures of both tiers.
    pub fn tiers(&self) -> Value {
        self.run("status --json").json()["tiers"].take()
    }

    /// Waits until all that it has acknowledged is in the bucket.
    pub fn await_upload(&self) {
        wait_for("the tail to be uploaded", || (self.tiers()["unshipped_bytes"] == 0).then_some(()));
    }

    /// Stops it, and starts another on the same bucket and an empty disk.
    pub fn replace(mut self, arguments: &str) -> Self {
        self.stop();
        fs::remove_dir_all(self.directory.join("data/local")).unwrap();
        Self { _own_directory: self._own_directory.take(), ..Self::start_in(&self.directory, arguments) }
    }

    /// Stops it as a service manager does. It must exit 0.
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().success(), "{}", self.process.stderr());
    }
}

#[track_caller]
pub fn assert_contains(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in: {text}");
}

/// A line for each number.
pub fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}
