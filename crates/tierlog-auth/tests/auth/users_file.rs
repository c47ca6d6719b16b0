use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use tierlog_auth::{Auth, Options, Role, Security, add_user, list_users, remove_user};

use crate::{PEER, Users};

#[test]
fn the_file_is_private_and_holds_no_password() {
    let users = Users::new();
    assert_eq!(fs::metadata(&users.path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!fs::read_to_string(&users.path).unwrap().contains("pencil"));
}

#[test]
fn a_file_that_was_saved_with_a_byte_order_mark_has_the_same_users() {
    let users = Users::new();
    let expected = list_users(&users.path).unwrap();
    let marked = format!("\u{feff}{}", fs::read_to_string(&users.path).unwrap());
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [marked.as_bytes(), &utf16] {
        fs::write(&users.path, bytes).unwrap();
        assert_eq!(list_users(&users.path).unwrap(), expected);
    }
    fs::write(&users.path, &utf16[2..]).unwrap();
    let error = list_users(&users.path).unwrap_err().to_string();
    assert!(error.contains("UTF-16 with no byte-order mark"), "{error}");
}

#[test]
fn edits_at_the_same_time_all_count() {
    let users = Users::new();
    std::thread::scope(|scope| {
        for n in 0..8 {
            let path = &users.path;
            scope.spawn(move || add_user(path, &format!("\"ü] {n}"), "x", Role::Read, &[]).unwrap());
        }
    });
    assert_eq!(list_users(&users.path).unwrap().len(), 9);
}

#[test]
fn bad_edits_are_refused_and_change_nothing() {
    let users = Users::new();
    let before = fs::read(&users.path).unwrap();
    for (name, password, prefix) in
        [("", "x", "a"), ("a:b", "x", "a"), ("a", "", "a"), ("a", "x", "a*"), ("a", "x", "")]
    {
        assert!(add_user(&users.path, name, password, Role::Read, &[prefix.into()]).is_err());
    }
    assert!(remove_user(&users.path, "anne").unwrap_err().to_string().ends_with("did you mean \"ann\"?"));
    assert_eq!(fs::read(&users.path).unwrap(), before);

    fs::write(&users.path, "version = 1\nsecret words\n").unwrap();
    let error = add_user(&users.path, "bob", "x", Role::Read, &[]).unwrap_err().to_string();
    assert!(error.contains("line 2") && !error.contains("secret words"), "{error}");
}

#[test]
fn a_file_truncated_anywhere_never_widens_a_role() {
    let users = Users::new();
    let whole = fs::read(&users.path).unwrap();
    let ann = list_users(&users.path).unwrap();
    for end in 0..whole.len() {
        fs::write(&users.path, &whole[..end]).unwrap();
        let listed = list_users(&users.path).unwrap_or_default();
        assert!(listed.is_empty() || listed == ann, "truncated at {end}");
    }
}

#[tokio::test]
async fn only_removed_and_changed_users_lose_their_sessions() {
    let users = Users::new();
    for name in ["bob", "cy"] {
        add_user(&users.path, name, "pencil", Role::Admin, &[]).unwrap();
    }
    let auth = users.open();
    let login = async |name| auth.login(name, b"pencil", PEER).await;
    let ann = login("ann").await.unwrap();
    let bob = login("bob").await.unwrap();
    let cy = login("cy").await.unwrap();

    assert!(add_user(&users.path, "cy", "other", Role::Admin, &[]).unwrap());
    remove_user(&users.path, "bob").unwrap();
    tokio::time::timeout(Duration::from_secs(60), bob.revoked()).await.unwrap();
    assert!(login("bob").await.is_err() && login("cy").await.is_err());
    assert!(cy.is_revoked() && !ann.is_revoked());
}

#[tokio::test]
async fn a_damaged_or_missing_file_keeps_the_last_good_users_and_says_so() {
    let users = Users::new();
    let auth = users.open();
    let good = fs::read(&users.path).unwrap();
    for damage in [Some(""), Some("[users"), None] {
        match damage {
            Some(text) => fs::write(&users.path, text).unwrap(),
            None => fs::remove_file(&users.path).unwrap(),
        }
        auth.reload();
        assert!(auth.problems()[0].contains("the last good users"));
        assert!(
            auth.anonymous(&Security::default()).is_none()
                && auth.login("ann", b"pencil", PEER).await.is_ok()
        );
    }
    fs::write(&users.path, good).unwrap();
    auth.reload();
    assert_eq!(auth.problems(), [""; 0]);
}

#[test]
fn a_listener_off_loopback_needs_users_or_consent() {
    let allowed = |auth: &Auth| {
        ["127.0.0.1:1", "[::1]:1", "0.0.0.0:1"]
            .map(|address| auth.check_listener(address.parse().unwrap(), &Security::default()).is_ok())
    };
    for (setting, expected) in
        [(None, [true, true, false]), (Some(true), [true; 3]), (Some(false), [false; 3])]
    {
        let mut options = Options::default();
        options.allow_anonymous = setting;
        assert_eq!(allowed(&Auth::open(options).unwrap()), expected);
    }
    let users = Users::new();
    assert_eq!(allowed(&users.open()), [true; 3]);
    remove_user(&users.path, "ann").unwrap();
    assert_eq!(allowed(&users.open()), [true, true, false]);
    assert!(users.open().anonymous(&Security::default()).is_none());
}
