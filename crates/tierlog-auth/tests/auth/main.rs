//! The crate as the servers and the commands use it.

#![allow(clippy::unwrap_used)]

mod logins;
mod tls;
mod users_file;

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use tempfile::TempDir;
use tierlog_auth::{Auth, Options, Origin, Role, add_user};

const PEER: Origin = Origin { protocol: "kafka", host: IpAddr::V4(Ipv4Addr::LOCALHOST) };

/// A users file in which `ann` may write to `orders.*` with the password `pencil`.
struct Users {
    path: PathBuf,
    _directory: TempDir,
}

impl Users {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("users.toml");
        add_user(&path, "ann", "pencil", Role::Write, &["orders.".into()]).unwrap();
        Self { path, _directory: directory }
    }

    fn open(&self) -> Auth {
        let mut options = Options::default();
        options.users_file = Some(self.path.clone());
        Auth::open(options).unwrap()
    }
}
