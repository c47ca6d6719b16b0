//! A backup's steps, and what format 2 adds to frames, the state, the manifest and the catalog, are stored by their own
//! serde form.
#![allow(clippy::unwrap_used)]

#[path = "../../../tests/released/stored.rs"]
mod released;

use tierlog_bucket::Removed;
use tierlog_bucket::backup::Step;
use tierlog_bucket::tail::NumberedChunks;
use tierlog_core::access::{
    AccessChange, AccessRules, Operation, Pattern, Permission, QuotaKind, QuotaName, ResourceType,
};
use tierlog_core::parts::Outcome;
use tierlog_core::parts::erasures::Erasure;
use tierlog_core::parts::group_records::{GroupChange, GroupRecords, GroupTable};
use tierlog_core::parts::mirroring::MirrorEvent;
use tierlog_core::parts::transactions::{TransactionEvent, TransactionTables};
use tierlog_core::{Decision, Durability, TransactionState};

use self::released::StoredTypes;

#[test]
fn no_stored_type_has_changed() {
    StoredTypes::new()
        .with::<Decision>()
        .with::<Durability>()
        .with::<TransactionState>()
        .with::<TransactionEvent>()
        .with::<TransactionTables>()
        .with::<MirrorEvent>()
        .with::<GroupTable>()
        .with::<GroupChange>()
        .with::<GroupRecords>()
        .with::<Erasure>()
        .with::<Removed>()
        .with::<NumberedChunks>()
        .with_private_enum::<Outcome>("Effect")
        .with::<Operation>()
        .with::<Pattern>()
        .with::<Permission>()
        .with::<ResourceType>()
        .with::<QuotaKind>()
        .with::<QuotaName>()
        .with::<AccessChange>()
        .with::<AccessRules>()
        .with::<Step>()
        .assert_released_ones_stay("log");
}
