//! A group's members are stored by their own serde form.

#[path = "../../../../tests/released/stored.rs"]
mod released;

use std::net::IpAddr;

use self::released::StoredTypes;
use super::stored::StoredGroup;
use super::{classic, consumer};

#[test]
fn no_stored_type_has_changed() {
    StoredTypes::new()
        .with::<IpAddr>()
        .with::<consumer::Assignor>()
        .with::<StoredGroup>()
        .with::<classic::MemberMetadata>()
        .with::<consumer::StoredMember>()
        .assert_released_ones_stay("groups");
}
