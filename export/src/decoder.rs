//! Which values are decoded, and how. The choice is made once for a table, since it decides the type of `value`.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tierlog_schemas::{Failure, Kind, Registry, Schema, schema_id};

use crate::args::Decode;
use crate::columns::Value;
use crate::metrics::Service;
use crate::patience::Patience;
use crate::report;
use crate::schema::Misfit;
use crate::spool::Spool;

/// How many values `--decode auto` goes by.
const SAMPLE_VALUES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decoding {
    /// Values stay bytes.
    None,
    /// JSON objects, and JSON Schema if there is a registry.
    Json,
    /// Whatever the registry has a schema for.
    Registry,
    Avro,
    Protobuf,
}

pub struct Decoder {
    asked: Decode,
    registry: Option<Registry>,
    patience: Patience,
    /// The last that was used, with its id.
    schema: Option<(u32, Arc<Schema>)>,
}

impl Decoder {
    pub fn new(asked: Decode, registry: Option<Registry>, patience: Patience) -> Result<Self> {
        let needs_registry = matches!(asked, Decode::Avro | Decode::Protobuf);
        ensure!(registry.is_some() || !needs_registry, "that --decode needs a --registry");
        Ok(Self { asked, registry, patience, schema: None })
    }

    /// Refuses to go on with a table in a way that would keep all new values raw.
    pub fn check(&self, table: Option<Decoding>, uses_registry: bool) -> Result<()> {
        ensure!(
            self.registry.is_some() || !uses_registry,
            "the table's values are decoded through a schema registry; give --registry"
        );
        let (Some(table), Some(asked)) = (table, self.explicit()) else { return Ok(()) };
        let name = match table {
            _ if table == asked => return Ok(()),
            Decoding::Registry if asked != Decoding::None => return Ok(()),
            Decoding::Registry => "auto",
            Decoding::None => "none",
            Decoding::Json => "json",
            Decoding::Avro => "avro",
            Decoding::Protobuf => "protobuf",
        };
        bail!("the table was written with --decode {name}; give that again, or export to a new --to")
    }

    fn explicit(&self) -> Option<Decoding> {
        match self.asked {
            Decode::Auto => None,
            Decode::Json => Some(Decoding::Json),
            Decode::Avro => Some(Decoding::Avro),
            Decode::Protobuf => Some(Decoding::Protobuf),
            Decode::None => Some(Decoding::None),
        }
    }

    /// The decoding for a table that has none yet, unless there is no value to go by. A tenth of the values is enough
    /// to decode for, as the others lose nothing in `raw_value`.
    pub fn choose(&self, spool: &Spool) -> Result<Option<Decoding>> {
        if self.asked != Decode::Auto {
            return Ok(self.explicit());
        }
        let mut values = 0;
        let mut objects = 0;
        let mut framed = 0;
        let mut buffer = Vec::new();
        let blocks =
            spool.days().into_iter().flat_map(|(day, blocks)| (0..blocks).map(move |block| (day, block)));
        for (day, block) in blocks {
            let records = spool.read(day, block, &mut buffer)?;
            for value in records.filter_map(|record| record.value).take(SAMPLE_VALUES - values) {
                values += 1;
                framed += usize::from(schema_id(value).is_some());
                objects +=
                    usize::from(is_object(value) && serde_json::from_slice::<IgnoredAny>(value).is_ok());
            }
            if values == SAMPLE_VALUES {
                break;
            }
        }
        let is_common = |count: usize| count * 10 >= values;
        Ok(Some(match self.registry {
            _ if values == 0 => return Ok(None),
            Some(_) if is_common(framed) && framed >= objects => Decoding::Registry,
            _ if is_common(objects) => Decoding::Json,
            _ if is_common(framed) => {
                report::warn(
                    "values stay bytes, though they seem to have schemas; --registry would decode them",
                );
                Decoding::None
            }
            _ => Decoding::None,
        }))
    }

    /// Waits for as long as the registry is unavailable: that says nothing about the value.
    pub async fn decode<'a>(
        &mut self,
        decoding: Decoding,
        bytes: &'a [u8],
    ) -> Result<Result<Value<'a>, Misfit>> {
        let id = match (decoding, schema_id(bytes)) {
            (Decoding::None, _) => return Ok(Ok(Value::Bytes(bytes))),
            (Decoding::Json, None) => {
                let json = str::from_utf8(bytes).ok().filter(|_| is_object(bytes));
                return Ok(json.map(Value::Json).ok_or(Misfit::because("it is not a JSON object")));
            }
            (_, None) => return Ok(Err(Misfit::because("it does not begin with a schema's id"))),
            (_, Some(id)) => id,
        };
        let schema = match &self.schema {
            Some((last, schema)) if *last == id => schema,
            _ => match self.fetch(id).await? {
                Ok(schema) => &self.schema.insert((id, schema)).1,
                Err(misfit) => return Ok(Err(misfit)),
            },
        };
        Ok(match (decoding, schema.kind()) {
            (Decoding::Registry, _)
            | (Decoding::Json, Kind::Json)
            | (Decoding::Avro, Kind::Avro)
            | (Decoding::Protobuf, Kind::Protobuf) => {
                schema.decode(bytes).map(Value::Decoded).map_err(Misfit::of)
            }
            _ => Err(Misfit::because("its schema is of another format than --decode names")),
        })
    }

    async fn fetch(&self, id: u32) -> Result<Result<Arc<Schema>, Misfit>> {
        let Some(registry) = &self.registry else {
            return Ok(Err(Misfit::because("it begins with a schema's id, and there is no --registry")));
        };
        let mut outage = self.patience.outage(Service::Registry);
        loop {
            match registry.schema(id).await {
                Ok(schema) => return Ok(Ok(schema)),
                Err(Failure::Undecodable(why)) => return Ok(Err(Misfit::of(why))),
                Err(Failure::Unavailable(error)) => outage.pause(&error).await?,
            }
        }
    }
}

fn is_object(bytes: &[u8]) -> bool {
    bytes.trim_ascii_start().starts_with(b"{")
}
