//! ACLs arranged for the question that every request asks, so that its cost does not grow with their number.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;

use super::acl::WILDCARD;
use super::{Acl, Operation, Pattern, Permission, Resource, ResourceType};

#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    by_user: HashMap<String, ByType>,
    /// Those of `User:*`.
    everyone: ByType,
}

type ByType = BTreeMap<ResourceType, ByName>;

#[derive(Clone, Debug, Default)]
struct ByName {
    literal: HashMap<String, Vec<Rule>>,
    prefixed: HashMap<String, Vec<Rule>>,
    /// Every prefix of a name counts, and not just the longest. Only these lengths need to be looked up.
    prefix_lengths: BTreeSet<usize>,
    wildcard: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    /// `None` is every host.
    network: Option<IpNet>,
    operation: Operation,
    permission: Permission,
}

impl Index {
    pub fn of(acls: &BTreeSet<Acl>) -> Self {
        let mut index = Self::default();
        for acl in acls {
            let by_type = match acl.user() {
                Some(WILDCARD) => &mut index.everyone,
                Some(user) => index.by_user.entry(user.to_owned()).or_default(),
                None => continue,
            };
            let by_name = by_type.entry(acl.resource_type).or_default();
            let rules = match acl.pattern {
                Pattern::Literal if acl.name == WILDCARD => &mut by_name.wildcard,
                Pattern::Literal => by_name.literal.entry(acl.name.clone()).or_default(),
                Pattern::Prefixed => {
                    by_name.prefix_lengths.insert(acl.name.len());
                    by_name.prefixed.entry(acl.name.clone()).or_default()
                }
            };
            rules.push(Rule { network: acl.network(), operation: acl.operation, permission: acl.permission });
        }
        index
    }

    pub fn permission(
        &self,
        user: &str,
        host: IpAddr,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Option<Permission> {
        let (resource_type, name) = resource.parts();
        let rules = self.of_user(user, resource_type).flat_map(|by_name| by_name.rules_for(name));
        decide(rules, host, operation)
    }

    /// An allowed name counts unless it is denied, and an allowed prefix unless all that starts with it is.
    pub fn allows_some(
        &self,
        user: &str,
        host: IpAddr,
        operation: Operation,
        resource_type: ResourceType,
    ) -> bool {
        let all = || self.of_user(user, resource_type);
        let allows_name = |name: &String| {
            decide(all().flat_map(|it| it.rules_for(name)), host, operation) == Some(Permission::Allow)
        };
        let allows_prefix = |prefix: &str| {
            decide(all().flat_map(|it| it.rules_for_all_under(prefix)), host, operation)
                == Some(Permission::Allow)
        };
        allows_prefix("")
            || all().flat_map(|it| it.literal.keys()).any(allows_name)
            || all().flat_map(|it| it.prefixed.keys()).any(|prefix| allows_prefix(prefix))
    }

    fn of_user(&self, user: &str, resource_type: ResourceType) -> impl Iterator<Item = &ByName> {
        let by_type = self.by_user.get(user).into_iter().chain([&self.everyone]);
        by_type.filter_map(move |by_type| by_type.get(&resource_type))
    }
}

impl ByName {
    fn rules_for<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Rule> {
        self.literal.get(name).into_iter().flatten().chain(self.rules_for_all_under(name))
    }

    /// Those that apply to every name which starts with `prefix`.
    fn rules_for_all_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Rule> {
        let starts = self.prefix_lengths.range(..=prefix.len()).filter_map(|length| prefix.get(..*length));
        starts.filter_map(|start| self.prefixed.get(start)).flatten().chain(&self.wildcard)
    }
}

fn decide<'a>(
    rules: impl Iterator<Item = &'a Rule>,
    host: IpAddr,
    operation: Operation,
) -> Option<Permission> {
    let mut decision = None;
    for rule in rules.filter(|rule| rule.network.is_none_or(|network| network.contains(&host))) {
        match rule.permission {
            Permission::Deny if rule.operation.is_or_has(operation) => return Some(Permission::Deny),
            Permission::Allow if rule.operation.implies(operation) => decision = Some(Permission::Allow),
            _ => {}
        }
    }
    decision
}
