//! The users file: its format, and edits to it.
//!
//! An edit replaces the file in one rename, under a lock on its directory, so a broker never reads half of it
//! and two edits at once both count. Every field is required, so a truncated file cannot widen a role.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tierlog_core::{Error, Result, Token, decode_text, err, text};

use crate::verifier::{Hash, Verifier};
use crate::{Role, User, watched};

const VERSION: u32 = 1;
const MAX_NAME_BYTES: usize = 128;
const MAX_PASSWORD_BYTES: usize = 1024;
const HEADING: &str = "# The users of tierlog. Change this file with `tierlog user`; brokers reload it.\n";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UsersFile {
    version: u32,
    /// What unknown users' salts are made from. It is kept here so that, like real salts, they outlive a restart.
    pub decoy_secret: String,
    #[serde(default)]
    pub users: BTreeMap<String, Entry>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    role: Role,
    topics: Vec<String>,
    scram_sha_256: Verifier,
    scram_sha_512: Verifier,
}

impl Entry {
    pub(crate) fn user(&self, name: &str) -> User {
        User { name: name.to_owned(), role: self.role, topics: self.topics.clone() }
    }

    pub(crate) fn verifier(&self, hash: Hash) -> &Verifier {
        match hash {
            Hash::Sha256 => &self.scram_sha_256,
            Hash::Sha512 => &self.scram_sha_512,
        }
    }

    fn has_valid_lengths(&self) -> bool {
        self.scram_sha_256.has_key_lengths_of(Hash::Sha256)
            && self.scram_sha_512.has_key_lengths_of(Hash::Sha512)
    }
}

impl UsersFile {
    /// Errors give a line's number, never its text.
    pub(crate) fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let damaged = |cause: &str| err!(Config, "the users file {path:?} cannot be used: {cause}");
        let text = decode_text(bytes).map_err(|error| damaged(&error.to_string()))?;
        if text.trim().is_empty() {
            return Err(damaged("it is empty; add a user with `tierlog user add`"));
        }
        let file: Self = toml::from_str(&text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            damaged(&format!("line {line}: {}", error.message().replace('\n', "; ")))
        })?;
        if file.version != VERSION {
            return Err(damaged(&format!("it has version {}, and this build reads {VERSION}", file.version)));
        }
        match file.users.iter().find(|(_, entry)| !entry.has_valid_lengths()) {
            Some((name, _)) => Err(damaged(&format!("a hash of {name:?} has the wrong length"))),
            None => Ok(file),
        }
    }
}

/// The users in a file, in order of name.
pub fn list_users(path: &Path) -> Result<Vec<User>> {
    let file = UsersFile::parse(path, &watched::read(path)?)?;
    Ok(file.users.iter().map(|(name, entry)| entry.user(name)).collect())
}

/// Adds a user whose role holds for the topics with these prefixes, or with none for all. It creates the file
/// if need be, and gives `true` if it replaced a user of that name.
pub fn add_user(path: &Path, name: &str, password: &str, role: Role, topics: &[String]) -> Result<bool> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(|c: char| c == ':' || c.is_control()) {
        return Err(err!(
            InvalidName,
            "{name:?} is not a user's name: use 1 to {MAX_NAME_BYTES} bytes, without ':'"
        ));
    }
    if password.is_empty() || password.len() > MAX_PASSWORD_BYTES || password.contains(char::is_control) {
        return Err(err!(
            InvalidRequest,
            "a password has 1 to {MAX_PASSWORD_BYTES} bytes and no control character"
        ));
    }
    if let Some(prefix) = topics.iter().find(|prefix| prefix.is_empty() || prefix.contains(['*', ','])) {
        return Err(err!(
            InvalidName,
            "{prefix:?} is not a prefix: give the start of topics' names, as in \"orders.\""
        ));
    }
    if role == Role::None && !topics.is_empty() {
        return Err(err!(
            InvalidRequest,
            "the role none takes no prefixes; give the user ACLs with `tierlog acl add`"
        ));
    }
    let entry = Entry {
        role,
        topics: topics.to_vec(),
        scram_sha_256: Verifier::new(Hash::Sha256, password.as_bytes()),
        scram_sha_512: Verifier::new(Hash::Sha512, password.as_bytes()),
    };
    edit(path, |file| Ok(file.users.insert(name.to_owned(), entry).is_some()))
}

/// Removes a user.
pub fn remove_user(path: &Path, name: &str) -> Result<()> {
    edit(path, |file| {
        if file.users.remove(name).is_some() {
            return Ok(());
        }
        let nearest = text::nearest(name, file.users.keys().map(String::as_str));
        let hint = nearest.map(|nearest| format!("; did you mean {nearest:?}?")).unwrap_or_default();
        Err(err!(InvalidName, "{path:?} has no user {name:?}{hint}"))
    })
}

fn edit<T>(path: &Path, change: impl FnOnce(&mut UsersFile) -> Result<T>) -> Result<T> {
    let failed =
        |error: io::Error| -> Error { err!(Config, "cannot write the users file {path:?}: {error}") };
    // Through a symbolic link, it is the target that is replaced.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(failed)?;
    let parent = target.parent().unwrap_or(&target);
    let directory = File::open(parent).map_err(failed)?;
    directory.lock().map_err(failed)?;

    let before = if target.try_exists().map_err(failed)? { watched::read(path)? } else { Vec::new() };
    let mut file = match before.trim_ascii() {
        [] => {
            UsersFile { version: VERSION, decoy_secret: Token::random().to_string(), users: BTreeMap::new() }
        }
        _ => UsersFile::parse(path, &before)?,
    };
    let outcome = change(&mut file)?;
    let text = toml::to_string(&file).map_err(|error| failed(io::Error::other(error)))?;
    replace(&target, parent, &format!("{HEADING}{text}")).map_err(failed)?;
    // Until the directory is fsynced, a power loss can undo the rename, and bring back a user that was removed.
    directory.sync_all().map_err(failed)?;
    Ok(outcome)
}

/// The new file has mode 0600 and the old one's owner, so that an edit as root does not lock the broker out.
fn replace(target: &Path, parent: &Path, text: &str) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(parent)?;
    if let Ok(old) = fs::metadata(target)
        && old.uid() != new.as_file().metadata()?.uid()
    {
        fchown(&new, Some(old.uid()), Some(old.gid()))?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(target)?;
    Ok(())
}
