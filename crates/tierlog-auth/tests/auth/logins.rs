use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, hmac, pbkdf2};
use tierlog_auth::{Auth, Mechanism, Refusal, Rights, Role, Sasl, Security, Step};
use tierlog_core::access::{Operation, Resource};

use crate::{PEER, Users};

async fn challenge(sasl: &mut Sasl, name: &str) -> String {
    match sasl.step(format!("n,,n={name},r=abc").as_bytes()).await {
        Ok(Step::Continue(reply)) => String::from_utf8(reply).unwrap(),
        other => panic!("{other:?}"),
    }
}

/// A SCRAM client that answers with the nonce that `nonce` makes of the server's.
async fn scram(
    auth: &Auth,
    mechanism: Mechanism,
    (name, password): (&str, &str),
    nonce: fn(&str) -> String,
) -> Result<Step, Refusal> {
    let is_sha_256 = mechanism == Mechanism::ScramSha256;
    let mac = if is_sha_256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA512 };
    let kdf = if is_sha_256 { pbkdf2::PBKDF2_HMAC_SHA256 } else { pbkdf2::PBKDF2_HMAC_SHA512 };
    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
    let mut sasl = Sasl::new(auth, mechanism, PEER);
    let reply = challenge(&mut sasl, name).await;
    let fields: Vec<_> = reply.split(',').map(|field| &field[2..]).collect();
    let mut salted = vec![0; mac.digest_algorithm().output_len()];
    let salt = BASE64_STANDARD.decode(fields[1]).unwrap();
    pbkdf2::derive(kdf, fields[2].parse().unwrap(), &salt, password.as_bytes(), &mut salted);
    let key = sign(&salted, "Client Key");
    let signed = format!("c=biws,r={}", nonce(fields[0]));
    let stored = digest::digest(mac.digest_algorithm(), key.as_ref());
    let signature = sign(stored.as_ref(), &format!("n={name},r=abc,{reply},{signed}"));
    let proof: Vec<u8> = key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
    sasl.step(format!("{signed},p={}", BASE64_STANDARD.encode(proof)).as_bytes()).await
}

#[tokio::test(start_paused = true)]
async fn scram_takes_the_right_password_with_either_form_of_the_nonce() {
    let users = Users::new();
    let auth = users.open();
    for mechanism in [Mechanism::ScramSha256, Mechanism::ScramSha512] {
        let ann = ("ann", "pencil");
        assert!(matches!(scram(&auth, mechanism, ann, str::to_owned).await, Ok(Step::Done(..))));
        assert!(matches!(
            scram(&auth, mechanism, ann, |nonce| format!("abc{nonce}")).await,
            Ok(Step::Done(..))
        ));
        assert!(scram(&auth, mechanism, ann, |_| "abc".into()).await.is_err());
        for wrong in [("ann", "pen"), ("nobody", "pencil")] {
            assert_eq!(
                scram(&auth, mechanism, wrong, str::to_owned).await.unwrap_err(),
                Refusal::Credentials
            );
        }
    }
}

#[tokio::test]
async fn an_unknown_users_challenge_looks_real_and_outlives_a_restart() {
    let users = Users::new();
    let salt_of = async |name| {
        let reply = challenge(&mut Sasl::new(&users.open(), Mechanism::ScramSha512, PEER), name).await;
        let (_nonce, salt_and_iterations) = reply.split_once(',').unwrap();
        salt_and_iterations.to_owned()
    };
    assert_eq!(salt_of("nobody").await, salt_of("nobody").await);
    assert_ne!(salt_of("nobody").await, salt_of("no one").await);
    assert_eq!(salt_of("nobody").await.len(), salt_of("ann").await.len());
}

#[tokio::test(start_paused = true)]
async fn plain_takes_only_the_right_password_even_once_it_is_remembered() {
    let users = Users::new();
    let auth = users.open();
    let plain = async |message: &str| Sasl::new(&auth, Mechanism::Plain, PEER).step(message.as_bytes()).await;
    for right in ["\0ann\0pencil", "ann\0ann\0pencil"] {
        assert!(matches!(plain(right).await, Ok(Step::Done(..))));
    }
    for wrong in ["\0ann\0pen", "\0ann\0", "\0nobody\0pencil"] {
        assert_eq!(plain(wrong).await.unwrap_err(), Refusal::Credentials);
    }
    for malformed in ["", "ann\0pencil", "root\0ann\0pencil", &format!("\0ann\0{}", "x".repeat(5000))] {
        assert!(matches!(plain(malformed).await, Err(Refusal::Malformed(_))));
    }
}

#[tokio::test]
async fn a_role_includes_the_lesser_ones_within_its_prefixes() {
    let users = Users::new();
    let auth = users.open();
    let ann = Rights::new(&auth, auth.login("ann", b"pencil", PEER).await.unwrap(), PEER);
    let may = |operation, topic| ann.may(operation, Resource::Topic(topic));
    assert_eq!(
        [Operation::Read, Operation::Write, Operation::Delete].map(|it| may(it, "orders.eu")),
        [true, true, false]
    );
    assert!(!may(Operation::Read, "orders") && !may(Operation::Read, "my.orders.eu"));
    assert!(ann.is_a_producer() && !ann.has_role_everywhere(Role::Read));

    let open = Auth::default();
    let anybody = Rights::new(&open, open.anonymous(&Security::default()).unwrap(), PEER);
    assert!(anybody.may(Operation::Alter, Resource::Cluster));
}
