//! `tierlog user`, which edits a users file and needs no broker.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tierlog_auth::{Role, User};
use tierlog_core::{Token, decode_text};

use crate::output::{self, Listing};
use crate::settings::Settings;

/// Add, remove and list the users in a file, which running brokers reload
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog user add ada --file users.toml --role admin
  echo \"$SECRET\" | tierlog user add shop --file users.toml --role write --topics orders --password-stdin
  tierlog user list --file users.toml")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
struct UsersFile {
    /// The file that the broker's auth.users_file names
    #[arg(long, value_name = "USERS", env = "TIERLOG_AUTH__USERS_FILE")]
    #[arg(required_unless_present = "config")]
    file: Option<PathBuf>,
    /// The broker's TOML file of settings, to take auth.users_file from
    #[arg(long, value_name = "FILE", env = "TIERLOG_CONFIG")]
    config: Option<PathBuf>,
}

impl UsersFile {
    fn path(self) -> Result<PathBuf> {
        if let Some(file) = self.file {
            return Ok(file);
        }
        let config = self.config.context("give --file or --config")?;
        let file = Settings::from_file(Some(&config))?.auth.users_file;
        file.with_context(|| format!("{config:?} sets no auth.users_file; set it, or give --file"))
    }
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a user, or replace one
    Add {
        /// The user's name
        name: String,
        #[command(flatten)]
        users: UsersFile,
        /// read, write (which also reads), admin, or none for no rights but its ACLs
        #[arg(long)]
        role: Role,
        /// Limit the role to topics whose names start with this; repeatable
        #[arg(long, value_name = "PREFIX")]
        topics: Vec<String>,
        /// Read the password from standard input instead of asking for it
        #[arg(long)]
        password_stdin: bool,
        /// Give a role to a user that logs in only by token or certificate
        #[arg(long, conflicts_with = "password_stdin")]
        no_password: bool,
        /// Do not ask first, when this changes a user's rights
        #[arg(long, short)]
        yes: bool,
    },
    /// Remove a user, whose open connections are then closed
    Remove {
        /// The user's name
        name: String,
        #[command(flatten)]
        users: UsersFile,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// List the users
    List {
        #[command(flatten)]
        users: UsersFile,
        #[command(flatten)]
        listing: Listing,
    },
}

pub fn run(args: Args) -> Result<()> {
    match args.action {
        Action::Add { name, users, role, topics, password_stdin, no_password, yes } => {
            let file = users.path()?;
            let is_new_file = !file.exists();
            confirm_new_rights(&file, &name, role, &topics, yes)?;
            let password = match (no_password, password_stdin) {
                // One that nobody knows.
                (true, _) => Token::random().to_string(),
                (_, true) => read_password()?,
                _ => ask_password()?,
            };
            let replaced = tierlog_auth::add_user(&file, &name, &password, role, &topics)?;
            let place = if is_new_file { format!(" to the new file {file:?}") } else { String::new() };
            output::say(format_args!("{} user {name:?}{place}", if replaced { "replaced" } else { "added" }));
        }
        Action::Remove { name, users, yes } => {
            output::confirm(format_args!("Remove user {name:?}?"), yes)?;
            tierlog_auth::remove_user(&users.path()?, &name)?;
            output::say(format_args!("removed user {name:?}"));
        }
        Action::List { users, listing } => listing
            .show(&tierlog_auth::list_users(&users.path()?)?, |users| {
                output::table(Some(["USER", "ROLE", "TOPICS"]), users.iter().map(row))
            })?,
    }
    Ok(())
}

/// `add` is also how a password is changed, and leaving `--topics` out then opens every topic to the user.
fn confirm_new_rights(file: &Path, name: &str, role: Role, topics: &[String], yes: bool) -> Result<()> {
    // A file that is missing has no users, and one that cannot be read is reported by the change itself.
    let users = tierlog_auth::list_users(file).unwrap_or_default();
    let Some(old) = users.iter().find(|user| user.name == name) else { return Ok(()) };
    if old.role == role && BTreeSet::from_iter(&old.topics) == BTreeSet::from_iter(topics) {
        return Ok(());
    }
    let before = format!("{} on {}", old.role, prefixes(&old.topics));
    let after = format!("{role} on {}", prefixes(topics));
    output::warn(format_args!("this changes the rights of user {name:?} from {before} to {after}"));
    output::confirm("Replace the user?", yes)
}

fn prefixes(topics: &[String]) -> String {
    format!("{}*", topics.join("*, "))
}

fn row(user: &User) -> [String; 3] {
    let topics = if user.role == Role::None { "-".to_owned() } else { prefixes(&user.topics) };
    [user.name.clone(), user.role.to_string(), topics]
}

fn read_password() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(64 << 10).read_to_end(&mut bytes).context("cannot read the password")?;
    let text = decode_text(&bytes).context("cannot read the password")?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

fn ask_password() -> Result<String> {
    let terminal = console::Term::stderr();
    ensure!(
        io::stdin().is_terminal() && terminal.is_term(),
        "there is no terminal to ask for the password on; pipe it in, with --password-stdin"
    );
    let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
    let password = ask("Password: ")?;
    ensure!(ask("Again: ")? == password, "the two passwords differ");
    Ok(password)
}
