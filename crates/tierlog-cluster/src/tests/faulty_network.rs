//! Connections in memory that can be held up, reset and garbled. A broker's address is its id.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::async_trait;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::net::{Network, Stream, attend};
use crate::node::Node;

const LATENCY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Faults {
    /// Nothing passes from the first to the second, until the cut is mended.
    pub cuts: BTreeSet<(i32, i32)>,
    /// How often each broker's connections have been reset.
    pub resets: BTreeMap<i32, u32>,
}

#[derive(Default)]
pub struct Wires {
    pub listening: Mutex<BTreeMap<i32, Weak<Node>>>,
    pub faults: watch::Sender<Faults>,
    /// The next time that these bytes pass, one bit of them is flipped.
    pub garbled: Mutex<Option<Vec<u8>>>,
}

impl Wires {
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
            garbled.and_then(|wanted| find(&wanted, &bytes)).into_iter().for_each(|at| bytes[at] ^= 1);
            if count == 0 || to.write_all(&bytes).await.is_err() {
                return drop(to.shutdown().await);
            }
        }
    }
}

/// One broker's way to the others.
pub struct Port(pub Arc<Wires>, pub i32);

#[async_trait]
impl Network for Port {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let wires = self.0.clone();
        let from = self.1;
        let to = address.parse().unwrap();
        wires.travel((from, to)).await;
        let callee =
            wires.listening.lock().get(&to).and_then(Weak::upgrade).filter(|node| !node.host.is_stopped());
        let callee = callee.ok_or(io::ErrorKind::ConnectionRefused)?;
        let (near, near_wire) = duplex(64 << 10);
        let (far, far_wire) = duplex(64 << 10);
        callee.host.clone().spawn(async move { drop(attend(callee, Box::new(far)).await) });
        tokio::spawn(async move {
            let resets = |faults: &Faults| [from, to].map(|end| faults.resets.get(&end).copied());
            let mut faults = wires.faults.subscribe();
            let before = resets(&wires.faults.borrow());
            let (near_out, near_in) = split(near_wire);
            let (far_out, far_in) = split(far_wire);
            let both = futures_util::future::join(
                wires.relay((from, to), near_out, far_in),
                wires.relay((to, from), far_out, near_in),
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
