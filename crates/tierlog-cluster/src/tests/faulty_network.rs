//! Connections in memory that can be held up, reset and garbled. A broker's address is its id.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::async_trait;
use tierlog_engine::Engine;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::net::{Network, Stream};
use crate::server::PeerServer;

const LATENCY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Faults {
    /// Nothing passes from the first to the second, until the cut is mended.
    pub cuts: BTreeSet<(i32, i32)>,
    /// How often each broker's connections have been reset.
    pub resets: BTreeMap<i32, u32>,
}

/// A broker that accepts connections. It is not kept alive by this.
pub struct Listener {
    pub server: Weak<PeerServer>,
    pub engine: Weak<Engine>,
}

#[derive(Default)]
pub struct FaultyNetwork {
    pub listening: Mutex<BTreeMap<i32, Listener>>,
    pub faults: watch::Sender<Faults>,
    /// The next time that these bytes pass, one bit of them is flipped.
    pub garbled: Mutex<Option<Vec<u8>>>,
}

impl FaultyNetwork {
    pub fn cut(&self, one: i32, other: i32) {
        self.faults.send_modify(|faults| faults.cuts.extend([(one, other), (other, one)]));
    }

    pub fn mend(&self) {
        self.faults.send_modify(|faults| faults.cuts.clear());
    }

    pub fn reset(&self, broker: i32) {
        self.faults.send_modify(|faults| *faults.resets.entry(broker).or_default() += 1);
    }

    async fn travel(&self, way: (i32, i32)) {
        sleep(LATENCY).await;
        drop(self.faults.subscribe().wait_for(|faults| !faults.cuts.contains(&way)).await);
    }

    async fn relay(
        &self,
        way: (i32, i32),
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) {
        loop {
            let mut bytes = Vec::with_capacity(8 << 10);
            let count = from.read_buf(&mut bytes).await.unwrap_or(0);
            self.travel(way).await;
            let find =
                |wanted: &[u8], bytes: &[u8]| bytes.windows(wanted.len()).position(|part| part == wanted);
            let garbled = self.garbled.lock().take_if(|wanted| find(wanted, &bytes).is_some());
            if let Some(at) = garbled.and_then(|wanted| find(&wanted, &bytes)) {
                bytes[at] ^= 1;
            }
            if count == 0 || to.write_all(&bytes).await.is_err() {
                let _ = to.shutdown().await;
                return;
            }
        }
    }
}

/// The network as one broker uses it.
pub struct Endpoint {
    pub network: Arc<FaultyNetwork>,
    pub address: i32,
}

#[async_trait]
impl Network for Endpoint {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let network = self.network.clone();
        let from = self.address;
        let to = address.parse().unwrap();
        network.travel((from, to)).await;
        let callee = network.listening.lock().get(&to).and_then(|listener| listener.server.upgrade());
        let callee =
            callee.filter(|server| !server.host.is_stopped()).ok_or(io::ErrorKind::ConnectionRefused)?;
        let (near, near_wire) = duplex(64 << 10);
        let (far, far_wire) = duplex(64 << 10);
        callee.host.clone().spawn(async move { drop(callee.serve(Box::new(far)).await) });
        tokio::spawn(async move {
            let resets = |faults: &Faults| [from, to].map(|end| faults.resets.get(&end).copied());
            let mut faults = network.faults.subscribe();
            let before = resets(&network.faults.borrow());
            let (near_out, near_in) = split(near_wire);
            let (far_out, far_in) = split(far_wire);
            let both = futures_util::future::join(
                network.relay((from, to), near_out, far_in),
                network.relay((to, from), far_out, near_in),
            );
            tokio::select! {
                biased;
                () = async { drop(faults.wait_for(|faults| resets(faults) != before).await) } => {}
                _ = both => {}
            }
        });
        Ok(Box::new(near))
    }
}
