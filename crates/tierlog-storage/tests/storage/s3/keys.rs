//! Where S3's keys come from, and what is said when they are wrong.

use tierlog_storage::Token;

use super::environment::{Environment, is_the_child};
use super::server::{ACCESS_KEY, Fault, Op, SECRET_KEY, Server};
use crate::openssl::{Openssl, SELF_SIGNED};

fn settings(server: &Server) -> String {
    format!("url = 's3://b-{}'\nendpoint = '{}'\ncreate = true\n", Token::random(), server.endpoint.url)
}

fn tokens_sent(server: &Server) -> usize {
    server.calls().iter().filter(|call| call.headers.contains_key("x-amz-security-token")).count()
}

#[tokio::test]
async fn a_session_token_is_sent_only_with_its_own_key() {
    if is_the_child().await {
        return;
    }
    let keys = format!("access_key_id = '{}'\nsecret_access_key = '{}'", ACCESS_KEY, SECRET_KEY);
    let token = ("AWS_SESSION_TOKEN", "hunter-token");
    for (variables, is_sent) in [
        (vec![token], false),
        (vec![token, ("AWS_ACCESS_KEY_ID", "ASIAOTHER"), ("AWS_SECRET_ACCESS_KEY", "other")], false),
        (vec![token, ("AWS_ACCESS_KEY_ID", ACCESS_KEY)], true),
    ] {
        let server = Server::start().await;
        Environment::new(&variables).run(&(settings(&server) + &keys)).await.unwrap();
        assert_eq!(tokens_sent(&server) > 0, is_sent, "{variables:?}");
    }
}

#[tokio::test]
async fn a_profiles_keys_work() {
    if is_the_child().await {
        return;
    }
    let keys = format!("aws_access_key_id = {}\naws_secret_access_key={}\n", ACCESS_KEY, SECRET_KEY);
    let others = "[default]\naws_access_key_id = nobody\naws_secret_access_key = hunter3\n";
    let named = || Environment::new(&[("AWS_PROFILE", "Logs")]);
    let from_notepad = format!("\u{feff}{others}\n# Ours\n[Logs]\n{keys}").replace('\n', "\r\n");
    for environment in [
        named().with_file(".aws/credentials", &from_notepad),
        named()
            .with_file(".aws/config", &format!("{others}[profile Logs]\ns3 =\n  max_queue_size = 9\n{keys}")),
        Environment::new(&[("AWS_SHARED_CREDENTIALS_FILE", "keys")])
            .with_file("keys", &format!("[default]\n{keys}")),
    ] {
        let server = Server::start().await;
        environment.run(&settings(&server)).await.unwrap();
    }

    let server = Server::start().await;
    let environment = named()
        .with_file(".aws/credentials", &format!("[Logs]\n{keys}aws_session_token = a#b;c==\n"))
        .with_file(".aws/config", "[profile Logs]\nregion = eu-west-3\n");
    environment.run(&settings(&server)).await.unwrap();
    let headers = &server.calls()[0].headers;
    assert_eq!(headers["x-amz-security-token"], "a#b;c==");
    assert!(headers["authorization"].to_str().unwrap().contains("/eu-west-3/"));
}

#[tokio::test]
async fn missing_or_wrong_keys_are_named_by_where_they_come_from() {
    if is_the_child().await {
        return;
    }
    let server = Server::start().await;
    let settings = settings(&server);
    let profile =
        |config: &str| Environment::new(&[("AWS_PROFILE", "logs")]).with_file(".aws/config", config);
    for (environment, words) in [
        (profile("[profile other]\nregion = x\n"), &["AWS_PROFILE", "\"logs\"", "is not in"][..]),
        (
            profile("[profile logs]\nsso_session = work\n"),
            &["sso_session", "aws configure export-credentials"],
        ),
        (
            profile("[profile logs]\naws_access_key_id = nobody\naws_secret_access_key = hunter3\n"),
            &["does not know the access key", "the profile \"logs\""],
        ),
        (Environment::new(&[("AWS_ACCESS_KEY_ID", "a")]), &["is set, but AWS_SECRET_ACCESS_KEY is not"]),
        (Environment::new(&[("AWS_ROLE_ARN", "a")]), &["is set, but AWS_WEB_IDENTITY_TOKEN_FILE is not"]),
    ] {
        environment.is_refused(&settings, words).await;
    }
}

#[tokio::test]
async fn a_wrong_role_is_named_in_the_words_of_sts() {
    if is_the_child().await {
        return;
    }
    let openssl = Openssl::new();
    let Some(openssl) = openssl else { return };
    openssl.run(&format!("{SELF_SIGNED} -addext basicConstraints=CA:FALSE"));
    let sts = Server::with_tls(openssl.auth().unwrap().tls().unwrap().clone()).await;
    let server = Server::start().await;
    let environment = Environment::new(&[
        ("AWS_ROLE_ARN", "arn:aws:iam::111122223333:role/tierlgo"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"),
        ("AWS_ENDPOINT_URL_STS", &sts.endpoint.url),
    ])
    .with_file("token", "hunter-token");
    let settings = format!("{}ca_file = {:?}", settings(&server), openssl.path("cert.pem"));
    let denied = "<ErrorResponse><Error><Code>AccessDenied</Code>\
        <Message>Not authorized to perform sts:AssumeRoleWithWebIdentity</Message></Error></ErrorResponse>";
    let unknown = "<ErrorResponse><Error><Code>InvalidIdentityToken</Code>\
        <Message>No OpenIDConnect provider found in your account</Message></Error></ErrorResponse>";
    for (fault, words) in
        [(Fault::Answer(403, denied), "Not authorized"), (Fault::Answer(400, unknown), "No OpenID")]
    {
        sts.inject(move |_| Some(fault));
        environment.is_refused(&settings, &["role/tierlgo", words]).await;
    }
    assert_eq!(server.count(Op::Get, ""), 0);
}
