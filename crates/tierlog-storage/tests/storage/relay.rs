//! A TCP relay that can go away, go silent, or lose an answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Up,
    /// Hangs up on everyone.
    Down,
    /// Passes nothing on, and tells nobody.
    Silent,
    /// Passes on a request that has these bytes, and hangs up in place of the answer.
    LoseAnswers(&'static [u8]),
}

pub struct Relay {
    pub address: String,
    mode: watch::Sender<Mode>,
    requests: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = server.to_owned();
        let address = listener.local_addr().unwrap().to_string();
        let (mode, modes) = watch::channel(Mode::Up);
        let requests = Arc::new(AtomicUsize::new(0));
        let mut connections = tokio::task::JoinSet::new();
        let counter = requests.clone();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, server.clone(), modes.clone(), counter.clone()));
            }
        });
        Self { address, mode, requests, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    /// How often a client has spoken after its server.
    pub fn round_trips(&self) -> usize {
        self.requests.load(SeqCst)
    }
}

async fn carry(
    mut client: TcpStream,
    server: String,
    mut modes: watch::Receiver<Mode>,
    requests: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let mut up = vec![0; 1 << 16];
    let mut down = vec![0; 1 << 16];
    let mut answered = true;
    let mut loses_answer = false;
    while *modes.borrow() != Mode::Down {
        tokio::select! {
            Ok(()) = modes.changed() => {}
            count = client.read(&mut up) => {
                let bytes = &up[..count?];
                let mode = *modes.borrow();
                match mode {
                    Mode::Silent if bytes.is_empty() => std::future::pending().await,
                    _ if bytes.is_empty() => break,
                    Mode::Silent | Mode::Down => continue,
                    Mode::LoseAnswers(mark) if bytes.windows(mark.len()).any(|some| some == mark) => loses_answer = true,
                    Mode::LoseAnswers(_) | Mode::Up => {}
                }
                if answered {
                    requests.fetch_add(1, SeqCst);
                    answered = false;
                }
                server.write_all(bytes).await?;
            }
            count = server.read(&mut down) => {
                let bytes = &down[..count?];
                if bytes.is_empty() || loses_answer {
                    break;
                }
                answered = true;
                client.write_all(bytes).await?;
            }
        }
    }
    Ok(())
}
