//! The floor under any broker: a server that only reads the socket, copies into a mapping, and answers.
//!
//! `cargo bench -p tierlog-local --bench floor` prints its CPU time for a record, and records a second.
#![allow(unsafe_code, reason = "it maps a file")]

use std::io::{Read, Result, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use rustix::time::{ClockId, clock_gettime};

fn main() -> Result<()> {
    println!("| Load | Floor |\n| --- | --- |");
    for (name, records, size, batch, writers) in [
        ("Produce, 1 KiB", 1_000_000, 1024, 1000, 1),
        ("Produce, 100 B", 4_000_000, 100, 10_000, 1),
        ("Unbatched, 32 writers", 96_000, 1024, 1, 32),
    ] {
        let mut rounds =
            (0..3).map(|_| round(records * size, batch * size, writers)).collect::<Result<Vec<_>>>()?;
        rounds.sort_by(|one, other| one.cpu.total_cmp(&other.cpu));
        let Round { cpu, seconds } = rounds[1];
        println!("| {name} | {:.2} µs; {:.0}/s |", cpu * 1e6 / records as f64, records as f64 / seconds);
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Round {
    /// The server's CPU time, in seconds.
    cpu: f64,
    seconds: f64,
}

fn round(bytes: usize, request_bytes: usize, writers: usize) -> Result<Round> {
    let file = tempfile::tempfile()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes as u64)?;
    // SAFETY: the file has no name, so nothing else changes it.
    let mut log = unsafe { memmap2::MmapMut::map_mut(&file) }?;
    let began = Instant::now();
    let cpu = std::thread::scope(|scope| {
        let mut servers = Vec::new();
        for share in log.chunks_mut(bytes / writers) {
            let client = TcpStream::connect(listener.local_addr()?)?;
            let requests = share.len() / request_bytes;
            let (socket, _) = listener.accept()?;
            scope.spawn(move || write(client, requests, request_bytes));
            servers.push(scope.spawn(move || serve(socket, share, request_bytes)));
        }
        servers.into_iter().map(|server| server.join().expect("a server does not panic")).sum::<Result<f64>>()
    })?;
    Ok(Round { cpu, seconds: began.elapsed().as_secs_f64() })
}

fn write(mut socket: TcpStream, requests: usize, request_bytes: usize) -> Result<()> {
    let request = vec![1; request_bytes];
    socket.set_nodelay(true)?;
    for _ in 0..requests {
        socket.write_all(&request)?;
        socket.read_exact(&mut [0; 64])?;
    }
    Ok(())
}

fn serve(mut socket: TcpStream, log: &mut [u8], request_bytes: usize) -> Result<f64> {
    let mut request = vec![0; request_bytes];
    socket.set_nodelay(true)?;
    for place in log.chunks_exact_mut(request_bytes) {
        socket.read_exact(&mut request)?;
        place.copy_from_slice(&request);
        socket.write_all(&[0; 64])?;
    }
    let cpu = clock_gettime(ClockId::ThreadCPUTime);
    Ok(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9)
}
