//! `tierlog acl`.

use anyhow::{Result, ensure};
use tierlog_core::access::{
    Acl, AclFilter, CLUSTER_NAME, NameFilter, Operation, Pattern, Permission, ResourceType,
};
use tierlog_http::{Client, api};

use crate::connect::Server;
use crate::output::{self, Listing, count};

/// Add, remove and list ACLs, which add to users' roles; a deny wins
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog acl add --user ana --allow read --topic orders --group-prefix ana.
  tierlog acl add --user shop --deny all --topic orders-pii
  tierlog acl list --topic orders-pii
  tierlog acl remove --user ana")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add an ACL for each user, operation and resource that is given
    Add(Selection),
    /// Remove the ACLs that have what is given
    Remove {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// List the ACLs that apply to what is given, by a prefix or a wildcard too
    List {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        listing: Listing,
    },
}

#[derive(clap::Args)]
struct Selection {
    /// A user's name, or '*' for every user
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// Operations: read, write, create, delete, alter, describe, describe-configs, alter-configs or all
    #[arg(long, value_name = "OPERATIONS", value_delimiter = ',')]
    allow: Vec<Operation>,
    /// The same, to deny
    #[arg(long, value_name = "OPERATIONS", value_delimiter = ',')]
    deny: Vec<Operation>,
    /// Only from this IP address or network
    #[arg(long)]
    host: Vec<String>,
    /// A topic, or '*' for all
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// The topics whose names start with this
    #[arg(long, value_name = "PREFIX")]
    topic_prefix: Vec<String>,
    /// A group, or '*' for all
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// The groups whose names start with this
    #[arg(long, value_name = "PREFIX")]
    group_prefix: Vec<String>,
    /// A transactional id, or '*' for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The transactional ids that start with this
    #[arg(long, value_name = "PREFIX")]
    transactional_id_prefix: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.server.client()?;
    match args.action {
        Action::Add(selection) => add(&client, &selection.acls()?).await,
        Action::Remove { selection, yes } => remove(&client, &selection, yes).await,
        Action::List { selection, listing } => {
            let mut acls = client.acls().await?;
            acls.retain(|acl| selection.is_subject_to(acl));
            listing.show(&Vec::from_iter(acls.iter().map(api::Acl::from)), |_| table(&acls))
        }
    }
}

async fn add(client: &Client, acls: &[Acl]) -> Result<()> {
    let added = client.add_acls(acls).await?.changed;
    output::print(table(acls).as_bytes())?;
    match acls.len() as u64 - added {
        0 => output::say(format_args!("added {}", count(added, "ACL"))),
        old => output::say(format_args!("added {}; {old} existed already", count(added, "ACL"))),
    }
    Ok(())
}

async fn remove(client: &Client, selection: &Selection, yes: bool) -> Result<()> {
    ensure!(
        !selection.user.is_empty() || !selection.resources().is_empty(),
        "say which ACLs to remove: give --user, or a resource such as --topic"
    );
    let mut acls = client.acls().await?;
    acls.retain(|acl| selection.names(acl));
    ensure!(!acls.is_empty(), "no ACL has all that was given; `tierlog acl list` shows them");
    output::print(table(&acls).as_bytes())?;
    output::confirm(format_args!("Remove {}?", count(acls.len() as u64, "ACL")), yes)?;
    let removed = client.remove_acls(&acls).await?.changed;
    output::say(format_args!("removed {}", count(removed, "ACL")));
    Ok(())
}

fn table(acls: &[Acl]) -> String {
    let rows = acls.iter().map(|acl| {
        [
            acl.principal.clone(),
            acl.permission.to_string(),
            acl.operation.to_string(),
            acl.resource_type.to_string(),
            acl.pattern.to_string(),
            acl.name.clone(),
            acl.host.clone(),
        ]
    });
    output::table(Some(["PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "PATTERN", "NAME", "HOST"]), rows)
}

impl Selection {
    /// Kafka's users write `User:` in front of a name.
    fn principals(&self) -> Vec<String> {
        self.user.iter().map(|name| format!("User:{}", name.strip_prefix("User:").unwrap_or(name))).collect()
    }

    fn rules(&self) -> Vec<(Permission, Operation)> {
        let allowed = self.allow.iter().map(|operation| (Permission::Allow, *operation));
        allowed.chain(self.deny.iter().map(|operation| (Permission::Deny, *operation))).collect()
    }

    fn resources(&self) -> Vec<(ResourceType, Pattern, &str)> {
        let options = [
            (ResourceType::Topic, Pattern::Literal, &self.topic),
            (ResourceType::Topic, Pattern::Prefixed, &self.topic_prefix),
            (ResourceType::Group, Pattern::Literal, &self.group),
            (ResourceType::Group, Pattern::Prefixed, &self.group_prefix),
            (ResourceType::TransactionalId, Pattern::Literal, &self.transactional_id),
            (ResourceType::TransactionalId, Pattern::Prefixed, &self.transactional_id_prefix),
        ];
        let named = options.into_iter().flat_map(|(resource_type, pattern, names)| {
            names.iter().map(move |name| (resource_type, pattern, name.as_str()))
        });
        named.chain(self.cluster.then_some((ResourceType::Cluster, Pattern::Literal, CLUSTER_NAME))).collect()
    }

    /// Every combination.
    fn acls(&self) -> Result<Vec<Acl>> {
        ensure!(!self.user.is_empty(), "give --user");
        ensure!(!self.rules().is_empty(), "give --allow or --deny, such as --allow read");
        ensure!(
            !self.resources().is_empty(),
            "give a resource: --topic, --group, --transactional-id, a prefix, or --cluster"
        );
        let every_host = ["*".to_owned()];
        let hosts = if self.host.is_empty() { &every_host[..] } else { &self.host };
        let mut acls = Vec::new();
        for (resource_type, pattern, name) in self.resources() {
            check_name(resource_type, pattern, name)?;
            for principal in self.principals() {
                for (permission, operation) in self.rules() {
                    acls.extend(hosts.iter().map(|host| Acl {
                        resource_type,
                        name: name.to_owned(),
                        pattern,
                        principal: principal.clone(),
                        host: host.clone(),
                        operation,
                        permission,
                    }));
                }
            }
        }
        acls.sort();
        acls.dedup();
        acls.iter().try_for_each(Acl::check)?;
        Ok(acls)
    }

    /// Whether an ACL has just what is given.
    fn names(&self, acl: &Acl) -> bool {
        any_of(&self.principals(), |principal| *principal == acl.principal)
            && any_of(&self.resources(), |it| *it == (acl.resource_type, acl.pattern, acl.name.as_str()))
            && self.has_rule_and_host_of(acl)
    }

    /// Whether an ACL bears on what is given.
    fn is_subject_to(&self, acl: &Acl) -> bool {
        let applies = |&(resource_type, pattern, name): &(ResourceType, Pattern, &str)| {
            let filter =
                AclFilter { name: Some(name.to_owned()), pattern: NameFilter::Match, ..AclFilter::default() };
            let is_under = pattern == Pattern::Prefixed && acl.name.starts_with(name);
            resource_type == acl.resource_type && (filter.matches(acl) || is_under)
        };
        any_of(&self.principals(), |principal| [principal, "User:*"].contains(&acl.principal.as_str()))
            && any_of(&self.resources(), applies)
            && self.has_rule_and_host_of(acl)
    }

    fn has_rule_and_host_of(&self, acl: &Acl) -> bool {
        any_of(&self.rules(), |rule| *rule == (acl.permission, acl.operation))
            && any_of(&self.host, |host| *host == acl.host)
    }
}

/// An option that is not given matches everything.
fn any_of<T>(given: &[T], matches: impl Fn(&T) -> bool) -> bool {
    given.is_empty() || given.iter().any(matches)
}

/// A deny for `orders*` or `a,b` would look like protection, and match nothing.
fn check_name(resource_type: ResourceType, pattern: Pattern, name: &str) -> Result<()> {
    ensure!(
        !name.ends_with('*') || (name == "*" && pattern == Pattern::Literal),
        "{name:?} would not match as a pattern: '*' alone means all, and a prefix goes without it, as in --topic-prefix orders."
    );
    ensure!(
        resource_type != ResourceType::Topic || !name.contains(','),
        "{name:?} would be taken as one name: repeat the option for each topic"
    );
    Ok(())
}
