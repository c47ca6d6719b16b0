//! The suite on MinIO and LocalStack in containers. `TIERLOG_TEST_MINIO_IMAGE` and
//! `TIERLOG_TEST_LOCALSTACK_IMAGE` name other images, as `name:tag`.

use testcontainers_modules::localstack::LocalStack;
use testcontainers_modules::minio::MinIO;
use testcontainers_modules::testcontainers::core::client::docker_client_instance;
use testcontainers_modules::testcontainers::runners::AsyncRunner;
use testcontainers_modules::testcontainers::{ContainerRequest, Image, ImageExt};

use super::place::Endpoint;
use super::suite::run_every_case;
use crate::support::skip;

async fn run_in(mut image: ContainerRequest<impl Image>, variable: &str, port: u16) {
    let docker = docker_client_instance().await;
    if async { docker.ok()?.ping().await.ok() }.await.is_none() {
        return skip("docker");
    }
    if let Ok(named) = std::env::var(variable) {
        // A colon before a slash is a registry's port.
        let tagged = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (name, tag) = tagged.unwrap_or((&named, "latest"));
        image = image.with_name(name).with_tag(tag);
    }
    let container =
        image.start().await.unwrap_or_else(|error| panic!("{error}; {variable} names another image"));
    let host = container.get_host().await.unwrap();
    let port = container.get_host_port_ipv4(port).await.unwrap();
    run_every_case(&Endpoint::new(format!("http://{host}:{port}"), "minioadmin", "minioadmin")).await;
}

#[tokio::test]
async fn minio() {
    run_in(MinIO::default().with_env_var("MINIO_UPDATE", "off"), "TIERLOG_TEST_MINIO_IMAGE", 9000).await;
}

#[tokio::test]
async fn localstack() {
    let image = LocalStack::default()
        .with_env_var("SERVICES", "s3")
        .with_env_var("DISABLE_EVENTS", "1")
        .with_env_var("SKIP_SSL_CERT_DOWNLOAD", "1");
    run_in(image, "TIERLOG_TEST_LOCALSTACK_IMAGE", 4566).await;
}
