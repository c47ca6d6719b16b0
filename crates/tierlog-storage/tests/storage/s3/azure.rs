//! Azure, on the Azurite that `TIERLOG_TEST_AZURITE_ENDPOINT` names as `http://host:port/account`, with the key in
//! `TIERLOG_TEST_AZURITE_KEY`. Each test leaves a container behind.

use futures_util::TryStreamExt;
use object_store::ObjectStore;
use object_store::azure::{AzureAuthorizer, MicrosoftAzureBuilder};
use object_store::client::{HttpRequest, HttpRequestBody};
use tierlog_storage::Token;

use super::environment::{Environment, is_the_child};
use super::server::{Fault, Op, Server, http_client};
use crate::support::skip;

const ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT_NAME";
const KEY: &str = "AZURE_STORAGE_ACCOUNT_KEY";

struct Azurite {
    endpoint: String,
    account: String,
    key: String,
    container: String,
}

impl Azurite {
    fn new() -> Option<Self> {
        let endpoint = std::env::var("TIERLOG_TEST_AZURITE_ENDPOINT").map_err(|_| skip("azurite")).ok()?;
        Some(Self {
            account: endpoint.rsplit('/').next().unwrap().to_owned(),
            key: std::env::var("TIERLOG_TEST_AZURITE_KEY").unwrap(),
            container: format!("test-{}", Token::random()),
            endpoint,
        })
    }

    fn settings(&self) -> String {
        format!("url = 'az://{}/main'\nendpoint = '{}'\ncreate = true\n", self.container, self.endpoint)
    }

    /// Each blob's name, size and access tier.
    async fn blobs(&self) -> Vec<(String, u64, String)> {
        let client = http_client();
        let builder = MicrosoftAzureBuilder::new().with_account(&self.account).with_access_key(&self.key);
        let builder = builder.with_endpoint(self.endpoint.clone()).with_container_name(&self.container);
        let azure = builder.with_allow_http(true).build().unwrap();
        let credential = azure.credentials().get_credential().await.unwrap();
        let mut blobs = Vec::new();
        for blob in azure.list(None).try_collect::<Vec<_>>().await.unwrap() {
            let url = format!("{}/{}/{}", self.endpoint, self.container, blob.location);
            let mut request: HttpRequest = hyper::Request::head(url).body(HttpRequestBody::empty()).unwrap();
            AzureAuthorizer::new(&credential, &self.account).try_authorize(&mut request).unwrap();
            let answer = client.execute(request).await.unwrap();
            let tier = answer.headers()["x-ms-access-tier"].to_str().unwrap().to_owned();
            blobs.push((blob.location.to_string(), blob.size, tier));
        }
        blobs
    }
}

#[tokio::test]
async fn a_large_archive_is_stored_in_its_tier_read_cold_and_restored() {
    if is_the_child().await {
        return;
    }
    for (setting, archive_tier) in [("storage_class = 'Cool'", "Cool"), ("", "Hot")] {
        let Some(azurite) = Azurite::new() else { return };
        let environment = Environment::new(&[(ACCOUNT, &azurite.account), (KEY, &azurite.key)]);
        environment.with_records(1100).run(&(azurite.settings() + setting)).await.unwrap();
        let blobs = azurite.blobs().await;
        assert!(
            blobs.iter().any(|(name, size, _)| name.contains("/archives/") && *size > 16 << 20),
            "{blobs:?}"
        );
        for (name, _, tier) in blobs {
            assert_eq!(tier, if name.contains("/archives/") { archive_tier } else { "Hot" }, "{name}");
        }
    }
}

#[tokio::test]
async fn passing_faults_do_not_make_an_upload_with_a_tier_start_again() {
    if is_the_child().await {
        return;
    }
    let Some(mut azurite) = Azurite::new() else { return };
    let proxy = Server::in_front_of(azurite.endpoint.rsplit_once('/').unwrap().0).await;
    azurite.endpoint = format!("{}/{}", proxy.endpoint.url, azurite.account);
    let mut refusals = 0..2;
    proxy.inject(move |call| {
        if call.is(Op::Put, "comp=blocklist") {
            return Some(Fault::LoseReply);
        }
        (call.is(Op::Put, "blockid=") && refusals.next().is_some())
            .then_some(Fault::Refuse(503, "ServerBusy"))
    });
    let environment = Environment::new(&[(ACCOUNT, &azurite.account), (KEY, &azurite.key)]);
    environment.with_records(600).run(&(azurite.settings() + "storage_class = 'Cool'")).await.unwrap();
    assert_eq!((proxy.count(Op::Put, "blockid="), proxy.count(Op::Put, "comp=blocklist")), (4, 1));
}

#[tokio::test]
async fn the_azure_clis_variables_work_and_advice_is_about_azures_keys() {
    if is_the_child().await {
        return;
    }
    let Some(azurite) = Azurite::new() else { return };
    let settings = azurite.settings();
    let account = (ACCOUNT, azurite.account.as_str());
    for (variables, words) in [
        (vec![account], &["is set, but AZURE_STORAGE_ACCOUNT_KEY is not"][..]),
        (vec![(KEY, &azurite.key)], &["set AZURE_STORAGE_ACCOUNT_NAME"]),
        (vec![account, (KEY, "d3Jvbmc=")], &["Server failed to authenticate", KEY]),
        (vec![account, (KEY, "hunter2!")], &[KEY]),
        (vec![("AZURE_STORAGE_CONNECTION_STRING", "AccountKey=hunter2")], &["CONNECTION_STRING is not read"]),
    ] {
        Environment::new(&variables).is_refused(&settings, words).await;
    }
    let cli =
        Environment::new(&[("AZURE_STORAGE_ACCOUNT", &azurite.account), ("AZURE_STORAGE_KEY", &azurite.key)]);
    cli.run(&format!("{settings}storage_class = 'cool'")).await.unwrap();
}
