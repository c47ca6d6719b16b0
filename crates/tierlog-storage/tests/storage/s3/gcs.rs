//! Google Cloud Storage, which has no emulator for its XML API: the server in this process stands in.

use super::environment::{Environment, is_the_child};
use super::server::{Fault, Op, Server};

const TOKEN: (&str, &str) = ("GOOGLE_BEARER_TOKEN", "hunter-token");

pub fn settings(server: &Server) -> String {
    format!("url = 'gs://logs/main'\nendpoint = '{}'\n", server.endpoint.url)
}

pub fn environment() -> Environment {
    Environment::new(&[TOKEN])
}

#[tokio::test]
async fn an_archive_whose_completion_loses_its_reply_is_read_back() {
    if is_the_child().await {
        return;
    }
    let server = Server::like_gcs().await;
    server.fail(1, Op::CompleteUpload, "", Fault::LoseReply);
    environment().with_records(600).run(&settings(&server)).await.unwrap();
    assert_eq!((server.count(Op::BeginUpload, ""), server.count(Op::PutPart, "")), (1, 2));
}

#[tokio::test]
async fn advice_is_about_googles_keys() {
    if is_the_child().await {
        return;
    }
    let server = Server::like_gcs().await;
    let settings = settings(&server);
    let s3_keys = format!("{settings}access_key_id = 'GOOG1'\nsecret_access_key = 'hunter2'");
    let words = ["bucket.access_key_id is for s3://", "GOOGLE_APPLICATION_CREDENTIALS"];
    Environment::new(&[]).is_refused(&s3_keys, &words).await;

    let missing = Environment::new(&[("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")]);
    missing.is_refused(&settings, &["GOOGLE_APPLICATION_CREDENTIALS", "absent.json"]).await;

    let create = settings.replace("gs://logs", "gs://absent") + "create = true";
    environment().is_refused(&create, &["does not exist", "gcloud storage buckets create"]).await;

    let denied = "<Error><Code>AccessDenied</Code><Message>Access denied.</Message>\
        <Details>ada@example.com does not have storage.objects.get access</Details></Error>";
    server.inject(move |_| Some(Fault::Answer(403, denied)));
    environment().is_refused(&settings, &["GOOGLE_BEARER_TOKEN", "storage.objects.get"]).await;
}
