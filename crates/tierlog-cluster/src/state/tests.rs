use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{LogId, NodeId, Token};
use tokio::time::Instant;

use super::{CATCH_UP_TIME, State};
use crate::etcd::Snapshot;
use crate::metadata::{ChangeList, ClusterView, Liveness, SessionId};
use crate::session::Session;

const SECOND: Duration = Duration::from_secs(1);
const SESSION: SessionId = SessionId { broker: NodeId(1), token: Token(1) };

fn with_a_lease_of_three_seconds(began: Instant) -> State {
    let mut state = State::new(SESSION.broker);
    state.begin_session(Arc::new(Session::new(SESSION, 1, began)), 3 * SECOND);
    state
}

fn view_at(revision: i64) -> ClusterView {
    ClusterView::parse(Snapshot { revision, ..Snapshot::default() })
}

#[test]
fn a_renewal_that_is_answered_after_the_lease_has_expired_does_not_revive_it() {
    let began = Instant::now();
    let mut state = with_a_lease_of_three_seconds(began);
    assert!(state.renew_lease(began + 4 * SECOND, began + 2 * SECOND));
    assert!(state.session(began + 3 * SECOND).is_ok());
    assert!(!state.renew_lease(began + 6 * SECOND, began + 4 * SECOND));
    assert!(state.session(began + 4 * SECOND).is_err());
}

#[test]
fn a_new_session_takes_a_log_only_from_a_leader_that_is_leaving() {
    let began = Instant::now();
    let mut state = with_a_lease_of_three_seconds(began);
    assert!(state.check_can_lead(LogId(0), false, began + SECOND).is_err());
    assert!(state.check_can_lead(LogId(0), true, began + SECOND).is_ok());
    assert!(state.check_can_lead(LogId(0), false, began + 2 * SECOND).is_ok());
    state.begin_leaving();
    assert!(state.check_can_lead(LogId(0), true, began + 2 * SECOND).is_err());
}

#[test]
fn only_news_wakes_those_that_wait_for_the_view() {
    let mut state = State::new(NodeId(2));
    for (revision, is_news) in [(5, true), (5, false), (4, false), (6, true)] {
        state.advance_view(view_at(revision));
        assert_eq!(state.take_wakeups().view, is_news, "revision {revision}");
    }
    for is_news in [true, false] {
        state.set_liveness(SESSION, Liveness::Up);
        assert_eq!(state.take_wakeups().view, is_news);
    }
    state.reset_view(Arc::new(view_at(1)));
    assert!(state.take_wakeups().view);
    assert_eq!(state.view().revision(), 1);
}

#[test]
fn the_time_to_catch_up_starts_again_at_each_entry_that_is_read() {
    let began = Instant::now();
    let later = began + CATCH_UP_TIME;
    let listed = ChangeList { version: 3, ..ChangeList::default() };
    let mut state = State::new(NodeId(1));
    state.apply_change_list(&listed, 1, began);
    state.apply_change_list(&listed, 1, later);
    assert!(state.is_catch_up_overdue(later));
    state.apply_change_list(&listed, 2, later);
    assert_eq!(state.catch_up_deadline(), Some(later + CATCH_UP_TIME));
    state.apply_change_list(&listed, 3, later);
    assert_eq!(state.catch_up_deadline(), None);
}
