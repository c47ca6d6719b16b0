//! The manual's worked examples, typed into a shell.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

#[test]
fn each_command_prints_what_the_manual_shows() {
    let broker = Broker::start("");
    let binaries = Path::new(env!("CARGO_BIN_EXE_tierlog")).parent().unwrap();
    let blocks = include_str!("../../docs/examples.md").split("```console\n$ ").skip(1);
    let steps = Vec::from_iter(blocks.flat_map(|block| block.split_once("\n```").unwrap().0.split("\n$ ")));
    assert!(steps.len() > 10);
    for step in steps {
        let end = step.find("\nEND").map(|at| at + 4).or(step.find('\n')).unwrap_or(step.len());
        let (typed, shown) = step.split_at(end);
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("exec 2>&1\n{typed}\n")).current_dir(&broker.directory).env_clear();
        shell.envs(broker.run("").get_envs().filter_map(|(name, value)| Some((name, value?))));
        assert_eq!(shell.env("PATH", binaries).ok().trim(), shown.trim(), "{typed}");
    }
}
