//! What differs at a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use crate::harness::*;

/// Runs a command on a pseudo-terminal. Gives whether it succeeded, and all that the terminal was sent.
pub fn at_a_terminal(mut command: Command, typed: &str) -> (bool, String) {
    let outside = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&outside).and_then(|()| pty::unlockpt(&outside)).unwrap();
    let name = pty::ptsname(&outside, Vec::new()).unwrap();
    let inside =
        || rustix::fs::open(&*name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
    let mut child = command.stdin(inside()).stdout(inside()).stderr(inside()).spawn().unwrap();
    drop(command);
    let mut outside = File::from(outside);
    let mut shown = Vec::new();
    outside.write_all(typed.as_bytes()).unwrap();
    // Reading a pseudo-terminal ends with an error once the child has closed its side.
    let _ = outside.read_to_end(&mut shown);
    (child.wait().unwrap().success(), String::from_utf8(shown).unwrap())
}

pub fn succeeds_at_a_terminal(command: Command, typed: &str) -> bool {
    let (succeeded, _) = at_a_terminal(command, typed);
    succeeded
}

#[test]
fn deleting_asks_first() {
    let broker = Broker::start("");
    broker.run("produce t").input("precious").ok();
    let (deleted, shown) = at_a_terminal(broker.run("topic delete t"), "\n");
    assert!(!deleted && shown.contains("Delete topic \"t\" (1 partition, 1 record)? [y/N]"), "{shown}");
    assert_eq!(broker.run("consume t").ok(), "precious\n");
    assert!(succeeds_at_a_terminal(broker.run("topic delete t"), "y\n"));
    broker.run("consume t").fails_with("there is no topic");
}

#[test]
fn records_and_names_cannot_drive_it() {
    let broker = Broker::start("");
    let hostile = "\x1b]0;title\x07\u{9b}2J";
    broker.run("produce t --key").arg(hostile).input(hostile).ok();
    assert_eq!(broker.run("consume t --group").arg(hostile).ok(), format!("{hostile}\n"));
    for arguments in ["consume t", "consume t --format jsonl", "group list", "group list --json"] {
        let (_, shown) = at_a_terminal(broker.run(arguments), "");
        assert!(shown.contains("title") && !shown.contains(['\x1b', '\x07', '\u{9b}']), "{shown:?}");
    }
}
