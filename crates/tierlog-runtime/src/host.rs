//! Threads, the clock and randomness: everything that a simulation must replace to repeat a run exactly.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tierlog_core::{Result, Token, closed, err};
use tokio::runtime::{Handle, Runtime};
use tokio::task::{JoinError, JoinHandle};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// Tokio's machinery for a task is compiled anew for each type of task and of result, which took much of the build. So
/// all work goes to it in a box, and gives its result in one.
type Erased = Box<dyn Any + Send>;
type ErasedTask = Pin<Box<dyn Future<Output = Result<Erased>> + Send>>;
type ErasedWork = Box<dyn FnOnce() -> Result<Erased> + Send>;

/// How long a thread for blocking work waits for more. Idle ones get their turns in order, so with Tokio's ten seconds a
/// trickle of work keeps all that a burst has started, and the allocator keeps some 2 MiB for each.
const BLOCKING_THREAD_IDLE: Duration = Duration::from_millis(100);

/// Where background work runs. Clones share it.
#[derive(Clone, Debug)]
pub struct Host {
    handle: Handle,
    tasks: TaskTracker,
    /// The trackers of its ancestors, which wait for its tasks too.
    ancestors: Arc<[TaskTracker]>,
    stop: CancellationToken,
    mode: Arc<Mode>,
}

#[derive(Debug)]
enum Mode {
    Real(Option<Runtime>),
    Simulated { random: Mutex<fastrand::Rng>, began: Instant, clock_error_ms: AtomicI64 },
}

impl Drop for Mode {
    fn drop(&mut self) {
        if let Self::Real(runtime) = self
            && let Some(runtime) = runtime.take()
        {
            runtime.shutdown_background();
        }
    }
}

impl Host {
    /// Threads of its own, so that disk waits, compression and signing never hold up the caller's.
    pub fn new() -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder
            .worker_threads(usable_cores())
            .max_blocking_threads(64)
            .thread_keep_alive(BLOCKING_THREAD_IDLE)
            .thread_name("tierlog-storage")
            .enable_all();
        let runtime = builder.build().map_err(|error| err!(Unavailable, "cannot start threads: {error}"))?;
        Ok(Self::on(runtime.handle().clone(), Mode::Real(Some(runtime))))
    }

    /// Everything on the present runtime, with seeded randomness, and a clock that has followed Tokio's since `began`.
    pub fn simulated(seed: u64, began: Instant) -> Self {
        Self::on(
            Handle::current(),
            Mode::Simulated {
                random: Mutex::new(fastrand::Rng::with_seed(seed)),
                began,
                clock_error_ms: AtomicI64::new(0),
            },
        )
    }

    fn on(handle: Handle, mode: Mode) -> Self {
        Self {
            handle,
            tasks: TaskTracker::new(),
            ancestors: Arc::default(),
            stop: CancellationToken::new(),
            mode: Arc::new(mode),
        }
    }

    /// A host for a part of its work. Stopping the child leaves the parent running.
    #[must_use]
    pub fn child(&self) -> Self {
        let ancestors = self.ancestors.iter().chain([&self.tasks]).cloned().collect();
        Self { tasks: TaskTracker::new(), ancestors, stop: self.stop.child_token(), ..self.clone() }
    }

    /// The same, on the caller's threads.
    #[must_use]
    pub fn child_here(&self) -> Self {
        Self { handle: Handle::current(), ..self.child() }
    }

    fn ancestor_tokens(&self) -> Vec<TaskTrackerToken> {
        self.ancestors.iter().map(TaskTracker::token).collect()
    }

    /// How many threads it is worth computing on at once.
    pub fn cores(&self) -> usize {
        match &*self.mode {
            Mode::Real(_) => usable_cores(),
            Mode::Simulated { .. } => 2,
        }
    }

    /// Milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        match &*self.mode {
            Mode::Real(_) => tierlog_core::now_ms(),
            Mode::Simulated { began, clock_error_ms, .. } => {
                1_800_000_000_000
                    + began.elapsed().as_millis() as i64
                    + clock_error_ms.load(Ordering::Relaxed)
            }
        }
    }

    /// Sets a simulated wall clock this far ahead of the right time, or behind it. Timers are not affected.
    pub fn set_clock_error_ms(&self, error_ms: i64) {
        if let Mode::Simulated { clock_error_ms, .. } = &*self.mode {
            clock_error_ms.store(error_ms, Ordering::Relaxed);
        }
    }

    /// A new random token.
    pub fn token(&self) -> Token {
        match &*self.mode {
            Mode::Real(_) => Token::random(),
            Mode::Simulated { random, .. } => Token(random.lock().u128(..)),
        }
    }

    /// Runs a task until it ends or the host stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        drop(self.run_erased(Box::pin(task.map(|()| Ok(erase(()))))));
    }

    /// The same, with its result. The task starts at once, and goes on if the result is not waited for.
    pub fn run<T, F>(&self, task: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let running = self.run_erased(Box::pin(task.map_ok(erase)));
        joined(running).map_ok(restore)
    }

    fn run_erased(&self, task: ErasedTask) -> JoinHandle<Result<Erased>> {
        let stop = self.stop.clone();
        let tokens = self.ancestor_tokens();
        let guarded = async move {
            let _tokens = tokens;
            tokio::select! {
                biased;
                () = stop.cancelled() => Err(closed()),
                result = task => result,
            }
        };
        self.tasks.spawn_on(guarded, &self.handle)
    }

    /// Runs work that waits for the disk or computes for long.
    pub fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> + Send {
        self.blocking_erased(Box::new(|| work().map(erase))).map_ok(restore)
    }

    async fn blocking_erased(&self, work: ErasedWork) -> Result<Erased> {
        let stop = self.stop.clone();
        let tokens = self.ancestor_tokens();
        let guarded = move || {
            let _tokens = tokens;
            if stop.is_cancelled() { Err(closed()) } else { work() }
        };
        match &*self.mode {
            Mode::Real(_) => joined(self.tasks.spawn_blocking_on(guarded, &self.handle)).await,
            Mode::Simulated { .. } => {
                // Other tasks get their turn on both sides, as they would beside a real thread.
                tokio::task::yield_now().await;
                let result = guarded();
                tokio::task::yield_now().await;
                result
            }
        }
    }

    /// Cancels every task.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Whether it, or one that it is a child of, has been stopped.
    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Resolves once the host is stopped and none of its work is running.
    pub async fn stopped(&self) {
        self.stop.cancelled().await;
        self.tasks.close();
        self.tasks.wait().await;
    }
}

fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8))
}

fn erase<T: Send + 'static>(value: T) -> Erased {
    Box::new(value)
}

fn restore<T: 'static>(value: Erased) -> T {
    *value.downcast().expect("a task gives what it was boxed with")
}

async fn joined(task: JoinHandle<Result<Erased>>) -> Result<Erased> {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(closed()),
    }
}

/// Stops a host when it is dropped.
#[derive(Debug)]
pub struct Running(pub Host);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stop();
    }
}
