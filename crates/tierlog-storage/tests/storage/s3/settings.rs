//! Keys and settings of the bucket.

use tierlog_storage::{BucketOptions, open};

use super::place::*;
use super::server::{Fault, Op, Server};

type Change<'a> = &'a dyn Fn(&mut BucketOptions);

#[tokio::test]
async fn a_wrong_setting_is_named() {
    let (_server, place) = Server::with_place().await;
    let keys = |id: &str, secret: &str| Some((id.to_owned(), secret.to_owned()));
    let text = |text: &str| Some(text.to_owned());
    let wrong: [(Change, _); 13] = [
        (&|it| it.access_key = keys("nobody", "hunter3"), "check bucket.access_key_id"),
        (&|it| it.access_key = keys("tierlog-test", "hunter3"), "bucket.secret_access_key"),
        (&|it| it.access_key = keys("tierlog-test\n", "hunter3"), "AWS_ACCESS_KEY_ID"),
        (&|it| it.access_key = keys("", ""), "AWS_ACCESS_KEY_ID"),
        (&|it| it.region = text("us east\n"), "bucket.region"),
        (&|it| it.kms_key = text("key\n"), "bucket.kms_key"),
        (&|it| it.url = "s3://a_`bucket`".into(), "bucket.url"),
        (&|it| it.url = "s3://127.0.0.1:9000/bucket".into(), "bucket.endpoint"),
        (&|it| it.endpoint.as_mut().unwrap().push_str("/a b"), "bucket.endpoint"),
        (&|it| it.storage_class = text("glacier"), "needs a restore"),
        (&|it| it.storage_class = text("DEEP_ARCHIVE"), "needs a restore"),
        (&|it| it.storage_class = text("STANDARD\n"), "bucket.storage_class"),
        (&|it| it.storage_class = text("STANDART"), "bucket.storage_class"),
    ];
    for (change, names) in wrong {
        let line = place.with(|options| change(&mut options.bucket)).refusal().await;
        assert!(line.contains(names), "{names}: {line}");
    }
}

#[tokio::test]
async fn a_refusal_is_given_in_the_stores_own_words_less_any_secret() {
    let (server, place) = Server::with_place().await;
    let unsupported = "<Error><Code>InvalidRequest</Code><Message>The mechanism isn&apos;t supported.\n\
        RequestId:1</Message></Error>";
    let echo = "<Error><Code>InvalidArgument</Code><Message>hunter2-hunter2 is odd</Message></Error>";
    for (body, words, blames_the_address) in [
        (unsupported, "400 InvalidRequest: \"The mechanism isn't supported.\"", false),
        (echo, "is odd", false),
        (r#"{"error": {"code": 400, "message": "The project is closed"}}"#, "The project is closed", false),
        ("Client sent an HTTP request to an HTTPS server.\n", "try https://", false),
        ("<html><body>Bad request</body></html>", "400", true),
    ] {
        server.inject(move |_| Some(Fault::Answer(400, body)));
        let line = place.refusal().await;
        assert!(line.contains(words) && line.contains("bucket.url") == blames_the_address, "{line}");
    }
}

/// Without one, S3 makes a billed request to KMS for each PUT and each GET.
#[tokio::test]
async fn a_kms_key_is_used_through_a_bucket_key() {
    let (server, place) = Server::with_place().await;
    place.with(|options| options.bucket.kms_key = Some("alias/logs".into())).begin().await;
    let put = server.calls().into_iter().find(|call| call.op == Op::Put).unwrap();
    assert_eq!(put.headers["x-amz-server-side-encryption-bucket-key-enabled"], "true");
}

#[tokio::test]
async fn a_bucket_that_cannot_be_created_says_why() {
    let (server, place) = Server::with_place().await;
    server.fail(1, Op::CreateBucket, "", Fault::Refuse(403, "AccessDenied"));
    let line = place.refusal().await;
    assert!(line.contains("cannot create") && line.contains("403 AccessDenied"), "{line}");

    server.fail(2, Op::CreateBucket, "", Fault::Refuse(503, "SlowDown"));
    place.begin().await;
}

#[tokio::test]
async fn no_bucket_is_created_for_a_disk_that_holds_a_log() {
    let (server, place) = Server::with_place().await;
    let mut config = place.new_disk();
    open(config.clone()).await.unwrap().close().await.unwrap();
    config.tiered.bucket.url = "s3://mistyped".into();
    let line = open(config).await.map(drop).unwrap_err().to_string();
    assert!(line.contains("knows of a log") && line.contains("does not exist"), "{line}");
    assert_eq!(server.count(Op::CreateBucket, "mistyped"), 0);
}

#[tokio::test]
async fn only_archives_get_the_storage_class() {
    let (server, place) = Server::with_place().await;
    let place = place.with(|options| options.bucket.storage_class = Some("reduced_redundancy".into()));
    let store = place.begin().await;
    let started = server.calls().len();
    for offsets in [0..10, 10..600] {
        write(&store, offsets).await;
        until_uploaded(&store).await;
        store.offload(true).await.unwrap();
    }
    assert_eq!((server.count(Op::Put, "/archives/"), server.count(Op::BeginUpload, "/archives/")), (1, 1));
    for call in &server.calls()[started..] {
        let creates_an_archive = call.is(Op::Put, "/archives/") || call.op == Op::BeginUpload;
        assert_eq!(
            call.storage_class.as_deref(),
            creates_an_archive.then_some("REDUCED_REDUNDANCY"),
            "{call:?}"
        );
    }
    expect(&store, 600).await;
}

#[tokio::test]
async fn an_archive_that_was_moved_to_an_offline_class_is_named() {
    let (server, place) = Server::with_place().await;
    let store = place.begin().await;
    write(&store, 0..10).await;
    store.offload(true).await.unwrap();
    let (key, _) = place.list("archives").await.remove(0);
    server.fail(usize::MAX, Op::Get, "/archives/", Fault::Refuse(403, "InvalidObjectState"));
    let report = place.verify().await.unwrap();
    for line in [&read(&store).await.unwrap_err().to_string(), &report.findings[0].problem] {
        assert!(line.contains(&key) && line.contains("storage class"), "{line}");
    }
    server.heal();
    expect(&store, 10).await;

    store.close().await.unwrap();
    server.fail(usize::MAX, Op::Get, "/archives/", Fault::Refuse(403, "InvalidObjectState"));
    let refusal = tierlog_storage::audit::repair(place.new_disk().tiered, |_, _| ()).await.unwrap_err();
    assert!(refusal.to_string().contains("storage class"), "{refusal}");
    server.heal();
    place.restores(10).await;
}

#[tokio::test]
async fn a_repair_gives_up_no_tail_chunk_that_is_in_an_offline_class() {
    let (server, place) = Server::with_place().await;
    let store = place.begin().await;
    write(&store, 0..10).await;
    store.close().await.unwrap();
    server.fail(usize::MAX, Op::Get, "/tail/", Fault::Refuse(403, "InvalidObjectState"));
    let refusal = tierlog_storage::audit::repair(place.new_disk().tiered, |_, _| ()).await.unwrap_err();
    assert!(refusal.to_string().contains("storage class"), "{refusal}");
    server.heal();
    place.restores(10).await;
}
