//! The names of objects. What is in each is left to the module that writes it.
//!
//! ```text
//! meta/cluster                                   the cluster's id
//! meta/catalog/<n>                               one change to the topics or to their placement
//! meta/catalog-snapshots/<n>                     the topics and the placement after change n
//! meta/backup/steps/<n>                          in a backup: its restore point, or how far a run has come
//! meta/backup/staged/<n>-<key>                   in a backup: an object of the next restore point
//! meta/<log>/epochs/<epoch>                      a claim on the log
//! meta/<log>/manifests/<epoch>-<n>               the newest is the highest
//! meta/<log>/pages/<position>-<epoch>-<n>        a manifest's older entries
//! meta/<log>/uploads/<position>-<epoch>-<n>      the id of a multipart upload in progress
//! tail/<log>/<epoch>-<position>                  frames that may not be archived yet, in format 1
//! tail/<log>/<epoch>-n<n>                        the same in format 2, or a stop
//! index/<log>/<position>-<epoch>-<n>             an index run
//! archives/<log>/<position>-<epoch>-<n>          an archive
//! ```
//!
//! The kind comes first, so that one lifecycle rule covers all archives and nothing else. Numbers are padded
//! with zeros, so that names sort as numbers do.

use std::fmt;

use serde::{Deserialize, Serialize};
use tierlog_core::{Epoch, LogId, Position};

/// The key of the cluster's id.
pub const CLUSTER: &str = "meta/cluster";
pub(crate) const CATALOG: &str = "meta/catalog";
pub(crate) const CATALOG_SNAPSHOTS: &str = "meta/catalog-snapshots";
pub(crate) const BACKUP_STEPS: &str = "meta/backup/steps";
pub(crate) const BACKUP_STAGED: &str = "meta/backup/staged";
/// Every key starts with one of these.
pub(crate) const FOLDERS: [&str; 4] = ["archives", "index", "meta", "tail"];

/// The key of a change in the catalog.
pub fn catalog_entry(number: u64) -> String {
    numbered(CATALOG, number)
}

/// A key in a folder whose objects are named by one number.
pub(crate) fn numbered(folder: &str, number: u64) -> String {
    format!("{folder}/{number:020}")
}

/// The kinds of object that a manifest refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ObjectKind {
    /// An archive.
    Archive,
    /// An index run.
    Run,
    /// A page of the manifest.
    Page,
}

/// An archive, index run or page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Object {
    /// Its kind.
    pub kind: ObjectKind,
    /// The first position that it covers.
    pub position: Position,
    /// The epoch that wrote it.
    pub epoch: Epoch,
    /// Counts that epoch's attempts at objects of every kind, so that no name is tried with two contents.
    pub number: u32,
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}-{:010}-{:010}", self.position.0, self.epoch.0, self.number)
    }
}

impl Object {
    /// Parses `name`, which is the last part of a key.
    pub fn parse(kind: ObjectKind, name: &str) -> Option<Self> {
        let [position, epoch, number] = numbers(name, [20, 10, 10])?;
        Some(Self {
            kind,
            position: Position(position),
            epoch: Epoch(epoch.try_into().ok()?),
            number: number.try_into().ok()?,
        })
    }
}

/// The keys of one log's objects.
#[derive(Clone, Copy, Debug)]
pub struct Layout(pub LogId);

impl Layout {
    /// The folder of one kind of object.
    pub fn folder(self, kind: ObjectKind) -> String {
        match kind {
            ObjectKind::Archive => format!("archives/{}", self.0),
            ObjectKind::Run => format!("index/{}", self.0),
            ObjectKind::Page => self.meta("pages"),
        }
    }

    /// An object's key.
    pub fn key(self, object: Object) -> String {
        format!("{}/{object}", self.folder(object.kind))
    }

    pub(crate) fn meta(self, folder: &str) -> String {
        format!("meta/{}/{folder}", self.0)
    }

    pub(crate) fn upload_marker(self, object: Object) -> String {
        format!("{}/{object}", self.meta("uploads"))
    }

    /// A claim's key.
    pub fn claim(self, epoch: Epoch) -> String {
        format!("{}/{:010}", self.meta("epochs"), epoch.0)
    }

    /// A manifest's key.
    pub fn manifest(self, epoch: Epoch, number: u64) -> String {
        format!("{}/{:010}-{number:020}", self.meta("manifests"), epoch.0)
    }

    pub(crate) fn tail(self) -> String {
        format!("tail/{}", self.0)
    }

    /// A tail chunk's key.
    pub fn chunk(self, epoch: Epoch, name: ChunkName) -> String {
        format!("{}/{}", self.tail(), name.in_epoch(epoch))
    }
}

/// What tells a chunk from the others of its epoch. An epoch in which the format is raised has both kinds, and they
/// sort in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChunkName {
    /// Its first position, in format 1.
    Position(Position),
    /// Its number, from format 2 on.
    Number(u64),
}

impl ChunkName {
    /// Parses `name`, which is the last part of a key.
    pub(crate) fn parse(name: &str) -> Option<(Epoch, Self)> {
        if let Some((its_epoch, number)) = name.split_once("-n") {
            let [number] = numbers(number, [20])?;
            return Some((epoch(its_epoch)?, Self::Number(number)));
        }
        epoch_and_number(name).map(|(epoch, position)| (epoch, Self::Position(Position(position))))
    }

    fn in_epoch(self, epoch: Epoch) -> String {
        match self {
            Self::Position(position) => format!("{:010}-{:020}", epoch.0, position.0),
            Self::Number(number) => format!("{:010}-n{number:020}", epoch.0),
        }
    }

    /// What a listing must start after, to start with this chunk.
    pub(crate) fn name_before(self, epoch: Epoch) -> String {
        match self {
            Self::Position(Position(0)) => format!("{:010}", epoch.0),
            Self::Position(position) => Self::Position(Position(position.0 - 1)).in_epoch(epoch),
            Self::Number(0) => format!("{:010}-n", epoch.0),
            Self::Number(number) => Self::Number(number - 1).in_epoch(epoch),
        }
    }
}

/// Whether a key is one of those above, and not some other program's.
pub(crate) fn is_known(key: &str) -> bool {
    let is_log = |name: &str| name.parse::<u16>().is_ok();
    let is_number = |name| numbers(name, [20]).is_some();
    match Vec::from_iter(key.split('/'))[..] {
        ["meta", "cluster"] => true,
        ["meta", "catalog" | "catalog-snapshots", name] | ["meta", "backup", "steps", name] => {
            is_number(name)
        }
        ["meta", "backup", "staged", name] => name.split_once('-').is_some_and(|(run, _)| is_number(run)),
        ["meta", log, "epochs", name] => is_log(log) && epoch(name).is_some(),
        ["meta", log, "manifests", name] => is_log(log) && epoch_and_number(name).is_some(),
        ["meta", log, "pages" | "uploads", name] | ["archives" | "index", log, name] => {
            is_log(log) && Object::parse(ObjectKind::Archive, name).is_some()
        }
        ["tail", log, name] => is_log(log) && ChunkName::parse(name).is_some(),
        _ => false,
    }
}

/// The numbers in a name, if it is made of groups of digits of exactly these widths, with dashes between.
pub(crate) fn numbers<const N: usize>(name: &str, widths: [usize; N]) -> Option<[u64; N]> {
    let mut parts = name.split('-');
    let mut numbers = [0; N];
    for (number, width) in numbers.iter_mut().zip(widths) {
        let digits = parts.next()?;
        if digits.len() != width || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        *number = digits.parse().ok()?;
    }
    parts.next().is_none().then_some(numbers)
}

/// The epoch in the name of a claim.
pub(crate) fn epoch(name: &str) -> Option<Epoch> {
    let [epoch] = numbers(name, [10])?;
    Some(Epoch(epoch.try_into().ok()?))
}

/// The epoch and the number in the name of a manifest, or the epoch and the position in that of a chunk.
pub(crate) fn epoch_and_number(name: &str) -> Option<(Epoch, u64)> {
    let [epoch, number] = numbers(name, [10, 20])?;
    Some((Epoch(epoch.try_into().ok()?), number))
}
