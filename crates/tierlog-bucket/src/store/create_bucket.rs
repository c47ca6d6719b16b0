//! Creating a missing bucket, for which `object_store` has no call.

use futures_util::TryStreamExt;
use object_store::azure::AzureAuthorizer;
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::path::Path;
use object_store::signer::Signer;
use reqwest::Method;
use reqwest::header::CONTENT_LENGTH;
use tierlog_core::{Result, err};

use super::backend::{Azure, Client, S3};
use super::response::ErrorResponse;
use super::{BucketOptions, LONG_TIMEOUT, MEDIUM_TIMEOUT, Store, failure};

impl Store {
    /// Asks S3 to create the bucket, or Azure the container. One that is there already is no error.
    pub async fn create_bucket(&self, _: &BucketOptions) -> Result<()> {
        let created = tokio::time::timeout(MEDIUM_TIMEOUT, self.ask_for_bucket()).await;
        created.unwrap_or_else(|_| Err(err!(Unavailable, "cannot create {self}: it gave no answer")))
    }

    async fn ask_for_bucket(&self) -> Result<()> {
        let backend = &self.inner.backend;
        let (request, http) = match &backend.client {
            Client::S3(s3) => (s3_request(s3).await, &s3.http),
            Client::Azure(azure) => (azure_request(azure).await, &azure.http),
            Client::Gcs(_) | Client::Plain(_) => return Err(failure::no_bucket(backend)),
        };
        let request = request.map_err(|error| self.to_error("", failure::classify(&error, backend, "")))?;
        let response = http.execute(request).await;
        let response =
            response.map_err(|error| failure::without_response(&error, backend, "a new bucket"))?;
        let status = response.status().as_u16();
        let mut body = response.into_body().bytes_stream();
        let first_bytes = body.try_next().await.ok().flatten().unwrap_or_default();
        let response =
            ErrorResponse::new(Some(status), &String::from_utf8_lossy(&first_bytes), &backend.keys);
        match status {
            200..300 | 409 => Ok(()),
            _ if response.is_transient() => {
                Err(err!(Unavailable, "cannot create {self}: it answers {response}"))
            }
            _ => Err(err!(Config, "cannot create {self}: it answers {response}; create the bucket yourself")),
        }
    }
}

async fn s3_request(s3: &S3) -> object_store::Result<HttpRequest> {
    let url = s3.plain.signed_url(Method::PUT, &Path::default(), LONG_TIMEOUT).await?;
    let body = s3.region.as_ref().filter(|region| *region != "us-east-1").map(|region| {
        format!(
            "<CreateBucketConfiguration><LocationConstraint>{region}</LocationConstraint></CreateBucketConfiguration>"
        )
    });
    put(url.as_str(), body.unwrap_or_default())
}

async fn azure_request(azure: &Azure) -> object_store::Result<HttpRequest> {
    let mut request = put(&format!("{}?restype=container", azure.container_url), String::new())?;
    let credential = azure.credentials.get_credential().await?;
    AzureAuthorizer::new(&credential, &azure.account).try_authorize(&mut request)?;
    Ok(request)
}

fn put(url: &str, body: String) -> object_store::Result<HttpRequest> {
    let length = body.len();
    let mut request = HttpRequest::new(HttpRequestBody::from(body));
    *request.method_mut() = Method::PUT;
    *request.uri_mut() = url
        .parse()
        .map_err(|error| object_store::Error::Generic { store: "HTTP", source: Box::new(error) })?;
    request.headers_mut().insert(CONTENT_LENGTH, length.into());
    Ok(request)
}
