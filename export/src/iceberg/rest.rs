//! A table in a REST catalog, which writes the metadata and decides between commits.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use reqwest::StatusCode;
use serde_json::{Value, json};
use tierlog_core::Remedy;
use url::Url;

use super::catalog::{Answer, Loaded};
use super::metadata::{MAIN, Metadata, Update};
use super::rest_client::{Client, Reply, join};
use crate::args::CatalogArgs;
use crate::metrics::Service;
use crate::patience::Patience;

/// What joins the levels of a namespace in a path, unless the catalog names another.
const NAMESPACE_SEPARATOR: &str = "%1F";

pub struct Rest {
    client: Client,
    patience: Patience,
    namespace: Vec<String>,
    name: String,
    namespaces_url: Url,
    tables_url: Url,
}

impl Rest {
    pub async fn connect(url: &str, args: &CatalogArgs, patience: Patience) -> Result<Self> {
        let mut namespace: Vec<String> =
            args.table.iter().flat_map(|it| it.split('.')).map(Into::into).collect();
        let name = namespace.pop().unwrap_or_default();
        ensure!(
            !name.is_empty() && !namespace.is_empty() && namespace.iter().all(|level| !level.is_empty()),
            "--table takes NAMESPACE.NAME, such as events.orders"
        );
        let mut client = Client::new(url, args)?;
        let mut config_url = join(&client.root, &["config"]);
        if let Some(warehouse) = &args.warehouse {
            config_url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let get = async || client.request(&config_url, None).await?.success();
        let config = patience.retry(Service::Catalog, get).await.context("--catalog")?;
        let setting = |key| config["overrides"][key].as_str().or(config["defaults"][key].as_str());
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();

        let mut namespaces_url = client.root.clone();
        for segment in setting("prefix").unwrap_or_default().split('/').filter(|it| !it.is_empty()) {
            namespaces_url = join(&namespaces_url, &[&decode(segment)]);
        }
        let namespaces_url = join(&namespaces_url, &["namespaces"]);
        let separator = decode(setting("namespace-separator").unwrap_or(NAMESPACE_SEPARATOR));
        let tables_url = join(&namespaces_url, &[&namespace.join(&separator), "tables"]);
        Ok(Self { client, patience, namespace, name, namespaces_url, tables_url })
    }

    pub async fn load(&mut self) -> Result<Option<Loaded>> {
        let reply = self.retry(&join(&self.tables_url, &[&self.name]), None).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.loaded(reply.success()?).map(Some)
    }

    /// The catalog may give the fields other ids, so the table must be loaded before a file is written.
    pub async fn create(&mut self, metadata: &Metadata) -> Result<()> {
        let mut properties = metadata.properties.clone();
        properties.insert("format-version".to_owned(), "2".to_owned());
        let table = json!({
            "name": self.name,
            "location": metadata.location,
            "schema": metadata.stored_schema()?,
            "partition-spec": metadata.spec()?,
            "stage-create": false,
            "properties": properties,
        });
        let tables_url = self.tables_url.clone();
        let mut reply = self.retry(&tables_url, Some(&table)).await?;
        if reply.status == StatusCode::NOT_FOUND {
            for levels in 1..=self.namespace.len() {
                let namespace = json!({"namespace": self.namespace[..levels], "properties": {}});
                let reply = self.retry(&self.namespaces_url.clone(), Some(&namespace)).await?;
                if reply.status != StatusCode::CONFLICT {
                    reply.success().context("cannot create the table's namespace")?;
                }
            }
            reply = self.retry(&tables_url, Some(&table)).await?;
        }
        reply.success().map(drop).context("cannot create the table")
    }

    /// It is sent once. Whether to send it again depends on what the table then holds.
    pub async fn commit(&mut self, base: &Metadata, update: &Update) -> Result<Answer> {
        let body = json!({
            "identifier": {"namespace": self.namespace, "name": self.name},
            "requirements": requirements(base, update),
            "updates": updates(base, update)?,
        });
        match self.client.request(&join(&self.tables_url, &[&self.name]), Some(&body)).await {
            Ok(reply) if reply.status == StatusCode::CONFLICT => Ok(Answer::Refused),
            // A commit to another branch breaks no requirement, but takes the snapshot's sequence number.
            Ok(reply) if reply.status == StatusCode::BAD_REQUEST && self.has_later_snapshot(base).await? => {
                Ok(Answer::Refused)
            }
            Ok(reply) => {
                Ok(Answer::Committed(self.loaded(reply.success().context("cannot commit")?)?.into()))
            }
            Err(error) if error.remedy() == Remedy::Retry => Ok(Answer::Unknown(error)),
            Err(error) => bail!(error),
        }
    }

    async fn has_later_snapshot(&mut self, base: &Metadata) -> Result<bool> {
        Ok(self
            .load()
            .await?
            .is_some_and(|now| now.metadata.last_sequence_number > base.last_sequence_number))
    }

    fn loaded(&self, mut body: Value) -> Result<Loaded> {
        let path = body["metadata-location"].as_str().unwrap_or_default().to_owned();
        let metadata = body.get_mut("metadata").context("the catalog's reply has no table in it")?.take();
        let name = || format!("--table {}.{}", self.namespace.join("."), self.name);
        Ok(Loaded { metadata: Metadata::parse(metadata).with_context(name)?, path })
    }

    async fn retry(&mut self, url: &Url, body: Option<&Value>) -> Result<Reply> {
        self.patience.retry(Service::Catalog, async || self.client.request(url, body).await).await
    }
}

/// Every change of the progress moves `main`, so to require its snapshot is to require the progress.
fn requirements(base: &Metadata, update: &Update) -> Vec<Value> {
    let mut requirements = vec![
        json!({"type": "assert-table-uuid", "uuid": base.table_uuid}),
        json!({"type": "assert-ref-snapshot-id", "ref": MAIN, "snapshot-id": base.current_id()}),
        json!({"type": "assert-current-schema-id", "current-schema-id": base.current_schema_id}),
    ];
    if update.schema.is_some() {
        requirements.push(
            json!({"type": "assert-last-assigned-field-id", "last-assigned-field-id": base.last_column_id}),
        );
    }
    requirements
}

fn updates(base: &Metadata, update: &Update) -> Result<Vec<Value>> {
    const LAST_ADDED: i32 = -1;
    let mut updates = Vec::new();
    if let Some((schema, last_column_id)) = &update.schema {
        updates.push(json!({"action": "add-schema", "schema": schema, "last-column-id": last_column_id}));
        updates.push(json!({"action": "set-current-schema", "schema-id": LAST_ADDED}));
    }
    updates.push(json!({"action": "add-snapshot", "snapshot": update.snapshot}));
    let mut move_main = serde_json::to_value(base.main_at(update.snapshot.snapshot_id))?;
    move_main["action"] = "set-snapshot-ref".into();
    move_main["ref-name"] = MAIN.into();
    updates.push(move_main);
    updates.push(json!({"action": "set-properties", "updates": update.properties}));
    if !update.expired.is_empty() {
        updates.push(json!({"action": "remove-snapshots", "snapshot-ids": update.expired}));
    }
    Ok(updates)
}
