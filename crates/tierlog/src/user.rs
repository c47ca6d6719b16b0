//! `tierlog user`, which edits a users file and needs no broker.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tierlog_auth::{Role, User};
use tierlog_core::Utf8Reader;

use crate::output::{self, Listing};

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
    file: PathBuf,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a user, or replace one
    Add {
        /// The user's name
        name: String,
        #[command(flatten)]
        users: UsersFile,
        /// read, write (which also reads) or admin
        #[arg(long)]
        role: Role,
        /// Limit the role to topics whose names start with this; repeatable
        #[arg(long, value_name = "PREFIX")]
        topics: Vec<String>,
        /// Read the password from standard input instead of asking for it
        #[arg(long)]
        password_stdin: bool,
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
        Action::Add { name, users, role, topics, password_stdin } => {
            let password = if password_stdin { read_password() } else { ask_password() }?;
            let replaced = tierlog_auth::add_user(&users.file, &name, &password, role, &topics)?;
            output::say(format_args!("{} user {name:?}", if replaced { "replaced" } else { "added" }));
        }
        Action::Remove { name, users, yes } => {
            output::confirm(format_args!("Remove user {name:?}?"), yes)?;
            tierlog_auth::remove_user(&users.file, &name)?;
            output::say(format_args!("removed user {name:?}"));
        }
        Action::List { users, listing } => listing
            .show(&tierlog_auth::list_users(&users.file)?, |users| {
                output::table(Some(["USER", "ROLE", "TOPICS"]), users.iter().map(row))
            })?,
    }
    Ok(())
}

fn row(user: &User) -> [String; 3] {
    let topics = format!("{}*", user.topics.join("*, "));
    [user.name.clone(), user.role.to_string(), topics]
}

fn read_password() -> Result<String> {
    let mut input = Utf8Reader::new(io::stdin()).take(64 << 10);
    let text = io::read_to_string(&mut input).context("cannot read the password")?;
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
