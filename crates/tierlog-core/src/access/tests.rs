use super::Operation::{All, Describe, Read, Write};
use super::Pattern::{Literal, Prefixed};
use super::Permission::{Allow, Deny};
use super::*;
use crate::ErrorKind;

const HOST: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 1, 2, 3));

fn acl(permission: Permission, operation: Operation, pattern: Pattern, name: &str) -> Acl {
    let resource_type = ResourceType::Topic;
    Acl {
        resource_type,
        name: name.into(),
        pattern,
        principal: "User:ann".into(),
        host: "*".into(),
        operation,
        permission,
    }
}

fn rules_after(request: AccessRequest) -> AccessRules {
    let mut rules = AccessRules::default();
    rules.apply(rules.plan(&request).unwrap());
    rules
}

fn rules(acls: impl IntoIterator<Item = Acl>) -> AccessRules {
    rules_after(AccessRequest::AddAcls(acls.into_iter().collect()))
}

#[test]
fn every_matching_prefix_counts_and_a_deny_wins() {
    for (denied, expected) in [("f", Deny), ("foo", Deny), ("fooa", Allow)] {
        let permission = |prefix| if prefix == denied { Deny } else { Allow };
        let rules = rules(["f", "foo", "fooa"].map(|prefix| acl(permission(prefix), Read, Prefixed, prefix)));
        assert_eq!(rules.permission("ann", HOST, Read, Resource::Topic("foobar")), Some(expected));
        assert_eq!(rules.permission("bob", HOST, Read, Resource::Topic("foobar")), None);
        assert_eq!(rules.permission("ann", HOST, Read, Resource::Group("foobar")), None);
        assert_eq!(rules.permission("ann", HOST, Read, Resource::Topic("é")), None);
    }
}

#[test]
fn an_allow_implies_describe_and_a_deny_does_not() {
    let rules = rules([acl(Allow, Write, Literal, "*"), acl(Deny, Write, Literal, "t")]);
    assert_eq!(rules.permission("ann", HOST, Describe, Resource::Topic("t")), Some(Allow));
    assert_eq!(rules.permission("ann", HOST, Write, Resource::Topic("t")), Some(Deny));
    assert_eq!(rules.permission("ann", HOST, Read, Resource::Topic("t")), None);
}

#[test]
fn a_host_is_an_address_or_a_network() {
    for (host, expected) in
        [("10.1.2.3", true), ("::ffff:10.1.2.3", true), ("10.0.0.0/8", true), ("10.1.2.4", false)]
    {
        let rules =
            rules([Acl { host: host.into(), principal: "User:*".into(), ..acl(Allow, All, Literal, "t") }]);
        assert_eq!(rules.permission("bob", HOST, Read, Resource::Topic("t")).is_some(), expected, "{host}");
    }
}

#[test]
fn some_topic_is_allowed_unless_denies_cover_all_that_is() {
    let allows_some = |acls: [Acl; 2]| rules(acls).allow_some("ann", HOST, Write, ResourceType::Topic);
    assert!(allows_some([acl(Allow, Write, Prefixed, "a"), acl(Deny, Write, Literal, "a")]));
    assert!(allows_some([acl(Allow, Write, Literal, "*"), acl(Deny, Write, Prefixed, "a")]));
    assert!(!allows_some([acl(Allow, Write, Prefixed, "ab"), acl(Deny, All, Prefixed, "a")]));
    assert!(!allows_some([acl(Allow, Write, Literal, "a"), acl(Deny, Write, Literal, "*")]));
    assert!(!allows_some([acl(Allow, Read, Literal, "a"), acl(Allow, Describe, Literal, "*")]));
}

#[test]
fn an_acl_that_could_never_match_is_refused() {
    let deny = || acl(Deny, Read, Literal, "t");
    for wrong in [
        Acl { principal: "ann".into(), ..deny() },
        Acl { principal: "Group:staff".into(), ..deny() },
        Acl { host: "db.example".into(), ..deny() },
        Acl { name: String::new(), ..deny() },
        Acl { resource_type: ResourceType::Cluster, ..deny() },
    ] {
        let refusal = AccessRules::default().plan(&AccessRequest::AddAcls(vec![deny(), wrong]));
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
}

#[test]
fn a_filter_selects_by_name_or_by_what_applies() {
    let rules = rules([
        acl(Allow, Read, Literal, "*"),
        acl(Allow, Read, Literal, "ab"),
        acl(Allow, Read, Prefixed, "a"),
    ]);
    let removed = |name: &str, pattern| {
        let filter = AclFilter { name: Some(name.into()), pattern, ..AclFilter::default() };
        rules.plan(&AccessRequest::RemoveAcls(vec![filter])).unwrap().removed.len()
    };
    assert_eq!(removed("ab", NameFilter::Match), 3);
    assert_eq!(removed("ab", NameFilter::Any), 1);
    assert_eq!(removed("a", NameFilter::Only(Literal)), 0);
    assert_eq!(removed("a", NameFilter::Only(Prefixed)), 1);
}

#[test]
fn at_the_limit_acls_can_still_be_removed() {
    let full = rules((0..limits::ACLS).map(|number| acl(Allow, Read, Literal, &number.to_string())));
    let one_more = full.plan(&AccessRequest::AddAcls(vec![acl(Allow, Read, Literal, "t")]));
    assert_eq!(one_more.unwrap_err().kind(), ErrorKind::LimitReached);
    assert_eq!(
        full.plan(&AccessRequest::RemoveAcls(vec![AclFilter::default()])).unwrap().removed.len(),
        limits::ACLS
    );
}

#[test]
fn the_most_specific_quota_holds() {
    let choices = |name: &str| [Some(QuotaName::Named(name.into())), Some(QuotaName::Default), None];
    let entities = choices("ann")
        .into_iter()
        .flat_map(|user| choices("app").map(|client_id| QuotaEntity { user: user.clone(), client_id }));
    let mut quotas =
        Vec::from_iter(entities.zip(1..=8).map(|(entity, rate)| (entity, QuotaKind::Fetch, Some(rate))));
    for expected in 1..=8 {
        let rules = rules_after(AccessRequest::SetQuotas(quotas.clone()));
        let quota = rules.quota(QuotaKind::Fetch, "ann", "app").unwrap();
        assert_eq!(
            (quota.rate, quota.is_by_user, quota.is_by_client_id),
            (expected, expected <= 6, expected % 3 != 0)
        );
        assert_eq!(rules.quota(QuotaKind::Produce, "ann", "app"), None);
        quotas.remove(0);
    }
}
