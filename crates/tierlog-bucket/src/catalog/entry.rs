//! A catalog entry and a snapshot, and their stored forms.
//!
//! An entry of version 1 holds a change to a topic as it was requested, and one of version 2 holds its outcome.
//!
//! A release that knows only format 1 would silently skip objects whose names it does not know. So the entry that
//! upgrades the bucket is itself of version 2: such a release fails when it reads that, before it claims a log.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tierlog_core::access::{AccessChange, AccessRules};
use tierlog_core::format::{Frozen, Need, Sectioned, Sections, SectionsBuilder, Tag, v1};
use tierlog_core::parts::envelope::{self, Kind};
use tierlog_core::parts::{Catalog, Outcome, Stamp};
use tierlog_core::{Format, Result, Token, TopicChange, err};

use crate::{Move, Placement, placement};

const ENTRY: Kind = Kind::new(*b"CATE").up_to(Format::V2);
pub(super) const SNAPSHOT: Kind = Kind::new(*b"CATS").up_to(Format::V2);

const HEAD: Tag = *b"HEAD";
// An entry has one of these.
const TOPIC: Tag = *b"TOPC";
const PURGE: Tag = *b"PURG";
const PLACE: Tag = *b"PLAC";
const UPGRADE: Tag = *b"RAIS";
// A snapshot has this too, once there has been such an entry.
const ACCESS: Tag = *b"ACCS";
// Beside `PLACE`, for moves of partitions that have had transactions, an erasure or a mirror.
const TRANSACTIONS: Tag = *b"TXNS";
// A snapshot has both of these.
const TOPICS: Tag = *b"TOPS";
const PLACEMENT: Tag = *b"PLCM";

#[derive(Debug)]
pub(super) struct Entry {
    pub number: u64,
    pub stamp: Stamp,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    /// A change to a topic, as it was requested. Only format 1 has these.
    Requested(TopicChange),
    /// The outcome of a change to a topic, from format 2 on.
    Changed(Outcome),
    /// The topics deleted up to this time can no longer be restored.
    Purge(i64),
    Place(placement::Change),
    /// The bucket is in this format from here on.
    Upgrade(Format),
    /// ACLs or quotas change.
    Access(AccessChange),
}

#[derive(Serialize, Deserialize)]
struct Head {
    number: u64,
    token: Token,
    at_ms: i64,
}

#[derive(Serialize, Deserialize)]
enum ActionV1 {
    Change(v1::TopicChange),
    Purge(i64),
    Place(placement::Change),
}

impl Entry {
    /// `format` is the catalog's before this entry.
    pub fn encode(&self, format: Format) -> Vec<u8> {
        let head = Head { number: self.number, token: self.stamp.token, at_ms: self.stamp.at_ms };
        let mut sections = SectionsBuilder::default();
        sections.add(HEAD, Need::MustUnderstand, &head);
        let beyond_v1 = match &self.action {
            Action::Place(placement::Change::Move(moves)) => Move::transactions_and_sources(moves),
            _ => BTreeMap::new(),
        };
        match (&self.action, format) {
            (Action::Requested(change), _) => {
                return ENTRY.encode(&(head, ActionV1::Change(change.freeze())));
            }
            (Action::Purge(until_ms), Format::V1) => {
                return ENTRY.encode(&(head, ActionV1::Purge(*until_ms)));
            }
            (Action::Place(change), Format::V1) if beyond_v1.is_empty() => {
                return ENTRY.encode(&(head, ActionV1::Place(change.clone())));
            }
            (Action::Changed(outcome), _) => sections.add(TOPIC, Need::MustUnderstand, outcome),
            (Action::Purge(until_ms), _) => sections.add(PURGE, Need::MustUnderstand, until_ms),
            (Action::Place(change), _) => sections.add(PLACE, Need::MustUnderstand, change),
            (Action::Upgrade(format), _) => sections.add(UPGRADE, Need::MustUnderstand, format),
            (Action::Access(change), _) => sections.add(ACCESS, Need::MustUnderstand, change),
        }
        if !beyond_v1.is_empty() {
            sections.add(TRANSACTIONS, Need::MustUnderstand, &beyond_v1);
        }
        ENTRY.seal(Format::V2, &sections.finish())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (head, action): (Head, _) = match ENTRY.open(bytes)? {
            (Format::V1, body) => {
                let (head, action) = envelope::parse_body(&body)?;
                let action = match action {
                    ActionV1::Change(change) => Action::Requested(Frozen::thaw(change)),
                    ActionV1::Purge(until_ms) => Action::Purge(until_ms),
                    ActionV1::Place(change) => Action::Place(change),
                };
                (head, Some(action))
            }
            (_, body) => {
                Sections::read(&body, |sections| Ok((sections.required(HEAD)?, action_in(sections)?)))?
            }
        };
        // An action that this release does not know is not `None` here: `Sections::read` has refused it by name.
        let action = action.ok_or_else(|| err!(Damaged, "it changes nothing"))?;
        Ok(Self { number: head.number, stamp: Stamp { token: head.token, at_ms: head.at_ms }, action })
    }
}

fn action_in(sections: &mut Sections<'_>) -> Result<Option<Action>> {
    if let Some(outcome) = sections.optional(TOPIC)? {
        return Ok(Some(Action::Changed(outcome)));
    }
    if let Some(until_ms) = sections.optional(PURGE)? {
        return Ok(Some(Action::Purge(until_ms)));
    }
    if let Some(mut change) = sections.optional(PLACE)? {
        if let placement::Change::Move(moves) = &mut change {
            Move::restore_transactions_and_sources(
                moves,
                sections.optional(TRANSACTIONS)?.unwrap_or_default(),
            );
        }
        return Ok(Some(Action::Place(change)));
    }
    if let Some(change) = sections.optional(ACCESS)? {
        return Ok(Some(Action::Access(change)));
    }
    Ok(sections.optional(UPGRADE)?.map(Action::Upgrade))
}

/// The ACLs and quotas.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Access {
    /// The entry that last changed them.
    pub version: u64,
    pub rules: Arc<AccessRules>,
}

/// The state after an entry.
#[derive(Default)]
pub(super) struct Snapshot {
    pub number: u64,
    pub format: Format,
    pub catalog: Catalog,
    pub placement: Placement,
    pub access: Access,
}

impl Frozen for Snapshot {
    type V1 = (u64, v1::Catalog, Placement);

    fn freeze(&self) -> Self::V1 {
        (self.number, self.catalog.freeze(), self.placement.clone())
    }

    fn thaw((number, catalog, placement): Self::V1) -> Self {
        Self {
            number,
            format: Format::V1,
            catalog: Frozen::thaw(catalog),
            placement,
            access: Access::default(),
        }
    }
}

impl Sectioned for Snapshot {
    fn write_sections(&self, sections: &mut SectionsBuilder) {
        sections.add(HEAD, Need::MustUnderstand, &(self.number, self.format));
        sections.add(TOPICS, Need::MustUnderstand, &self.catalog.freeze());
        sections.add(PLACEMENT, Need::MustUnderstand, &self.placement);
        if self.access.version > 0 {
            sections.add(ACCESS, Need::MustUnderstand, &self.access);
        }
    }

    fn read_sections(sections: &mut Sections<'_>) -> Result<Self> {
        let (number, format) = sections.required(HEAD)?;
        check_known(format)?;
        let catalog = Frozen::thaw(sections.required(TOPICS)?);
        let access = sections.optional(ACCESS)?.unwrap_or_default();
        Ok(Self { number, format, catalog, placement: sections.required(PLACEMENT)?, access })
    }
}

/// Refuses a bucket in a later format. That format may leave the catalog's own objects at a version that this release
/// can read, so their versions alone would let it write to a bucket that it does not understand.
pub(super) fn check_known(format: Format) -> Result<()> {
    if format <= Format::NEWEST {
        return Ok(());
    }
    Err(err!(
        Unsupported,
        "the bucket is in format {format}, and this tierlog reads up to {}: upgrade",
        Format::NEWEST
    ))
}
