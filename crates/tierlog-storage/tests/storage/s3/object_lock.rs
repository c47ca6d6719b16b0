//! A bucket with Object Lock and a default retention, where S3 takes no upload without a checksum.

use std::time::Duration;

use object_store::aws::{AwsAuthorizer, AwsCredential};

use super::place::{Endpoint, Place, expect, write};
use super::server::{Call, Fault, Op, Server, http_client};

const RETENTION: &str = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule>\
    <DefaultRetention><Mode>GOVERNANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>";

fn as_s3_with_object_lock(call: &Call) -> Option<Fault> {
    let refusal = "<Error><Code>InvalidRequest</Code><Message>Content-MD5 OR x-amz-checksum- HTTP header is \
        required for Put Object requests with Object Lock parameters</Message></Error>";
    (matches!(call.op, Op::Put | Op::PutPart) && !has_checksum(call)).then_some(Fault::Answer(400, refusal))
}

fn has_checksum(call: &Call) -> bool {
    call.headers.contains_key("x-amz-checksum-sha256")
}

async fn archive_and_restore(place: &Place, store: crate::support::Store) {
    write(&store, 0..600).await;
    tokio::time::timeout(Duration::from_secs(120), store.offload(true)).await.unwrap().unwrap();
    expect(&store, 600).await;
    store.close().await.unwrap();
    place.restores(600).await;
}

#[tokio::test]
async fn checksums_are_sent_once_the_bucket_asks_for_them() {
    let (server, place) = Server::with_place().await;
    let store = place.begin().await;
    assert!(!server.calls().iter().any(has_checksum));
    server.inject(as_s3_with_object_lock);
    archive_and_restore(&place, store).await;
}

#[tokio::test]
async fn it_works_on_the_named_server() {
    let Some(endpoint) = Endpoint::named_by_variables() else { return };
    let place = endpoint.place();
    if std::env::var_os("TIERLOG_TEST_S3_BUCKET").is_some() {
        return crate::support::skip("right to create buckets");
    }
    let client = http_client();
    let (key_id, secret_key) = place.config.tiered.bucket.access_key.clone().unwrap();
    let credential = AwsCredential { key_id, secret_key, token: None };
    for (query, body) in [("", ""), ("?object-lock=", RETENTION)] {
        let request = hyper::Request::put(format!("{}/{}{query}", endpoint.url, place.bucket));
        let request = request.header("x-amz-bucket-object-lock-enabled", "true");
        let mut request = request.body(body.to_owned().into()).unwrap();
        AwsAuthorizer::new(&credential, "s3", "us-east-1").try_authorize(&mut request, None).unwrap();
        assert_eq!(client.execute(request).await.unwrap().status(), 200);
    }
    archive_and_restore(&place, place.begin().await).await;
}
