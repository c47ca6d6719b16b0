//! Turning a round's records into files.
//!
//! All of a round's files have one schema, which fits every record of the round that can be fitted. A sample usually
//! finds it. If a later record changes it after all, the files so far are dropped, the rest of the round is read only
//! to learn from, and the round is written again. So no record is parsed more than twice, besides the sample.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use foldhash::HashMap;
use tierlog_schemas::Type;

use crate::columns::{Columns, Layout, Value, shape_of};
use crate::data_file::{FileWriter, row_group_bytes};
use crate::day::Day;
use crate::decoder::{Decoder, Decoding};
use crate::report;
use crate::schema::{Misfit, Primitive, Schema, Shape};
use crate::spool::{Record, Spool};
use crate::table::{Staged, Table};

/// A smaller round costs little to write twice.
const SAMPLED_FROM_BYTES: u64 = 32 << 20;
const SAMPLED_DAYS: usize = 8;
const MAX_KNOWN_TYPES: usize = 1024;

pub struct Encoded {
    pub schema: Schema,
    pub files: Vec<Staged>,
    pub raw: Raw,
    pub used_registry: bool,
}

/// The values that were kept raw.
#[derive(Default)]
pub struct Raw {
    pub records: u64,
    /// Which was the first, and why.
    pub first: Option<String>,
}

pub struct Encoder<'a> {
    decoder: &'a mut Decoder,
    decoding: Decoding,
    schema: Schema,
    committed_id: i32,
    layout: Arc<Layout>,
    columns: Columns,
    /// Off for the second pass, which must not change the schema again.
    learns: bool,
    has_changed: bool,
    /// The registry's types that have been learnt from, by address. Holding each keeps its address its own.
    known_types: HashMap<*const Type, Arc<Type>>,
    raw: Raw,
    used_registry: bool,
}

impl<'a> Encoder<'a> {
    /// With no decoding, every value must be null.
    pub fn new(decoder: &'a mut Decoder, decoding: Option<Decoding>, mut schema: Schema) -> Result<Self> {
        let committed_id = schema.last_column_id;
        if decoding == Some(Decoding::None) {
            let added = schema.evolve(&Shape::Primitive(Primitive::Binary), committed_id);
            added.map_err(|misfit| anyhow!("values cannot be kept as bytes: {}", misfit.0))?;
        }
        let layout = Arc::new(Layout::new(&schema)?);
        Ok(Self {
            decoder,
            decoding: decoding.unwrap_or(Decoding::None),
            schema,
            committed_id,
            columns: Columns::new(&layout),
            layout,
            learns: true,
            has_changed: false,
            known_types: HashMap::default(),
            raw: Raw::default(),
            used_registry: false,
        })
    }

    pub async fn encode(mut self, spool: &Spool, table: &Table, file_bytes: u64) -> Result<Encoded> {
        if spool.bytes() >= SAMPLED_FROM_BYTES && self.decoding != Decoding::None {
            self.learn_from_sample(spool).await?;
        }
        let mut files = self.write(spool, table, file_bytes).await?;
        if self.has_changed {
            table.discard(&files).await;
            self.learns = false;
            files = self.write(spool, table, file_bytes).await?;
        }
        Ok(Encoded { schema: self.schema, files, raw: self.raw, used_registry: self.used_registry })
    }

    /// Reads the first and the last blocks of a few days, among them the first day and the last.
    async fn learn_from_sample(&mut self, spool: &Spool) -> Result<()> {
        let days = spool.days();
        let mut buffer = Vec::new();
        let sampled = days.iter().step_by(days.len().div_ceil(SAMPLED_DAYS)).chain(days.last());
        for &(day, blocks) in sampled {
            for block in [0, blocks - 1] {
                for record in spool.read(day, block, &mut buffer)? {
                    self.push(&record).await?;
                    self.forget_rows();
                }
            }
        }
        Ok(())
    }

    /// Writes files until the schema changes, and from there on only learns.
    async fn write(&mut self, spool: &Spool, table: &Table, file_bytes: u64) -> Result<Vec<Staged>> {
        self.columns = Columns::new(&self.layout);
        self.raw = Raw::default();
        self.has_changed = false;
        let mut files = Vec::new();
        let mut buffer = Vec::new();
        for (day, blocks) in spool.days() {
            let mut writer = None;
            for block in 0..blocks {
                let mut written = 0;
                for record in spool.read(day, block, &mut buffer)? {
                    self.push(&record).await?;
                    if self.has_changed {
                        self.forget_rows();
                        continue;
                    }
                    written += 1;
                    if self.columns.bytes() >= row_group_bytes(file_bytes) {
                        self.flush(day, &mut writer)?;
                        if let Some(full) = writer.take_if(|writer| writer.bytes() >= file_bytes) {
                            files.push(table.stage(full.finish()?).await?);
                        }
                    }
                }
                report::advance(written);
                // So that signals are noticed.
                tokio::task::yield_now().await;
            }
            if !self.has_changed {
                self.flush(day, &mut writer)?;
                if let Some(writer) = writer {
                    files.push(table.stage(writer.finish()?).await?);
                }
            }
        }
        Ok(files)
    }

    fn flush(&mut self, day: Day, writer: &mut Option<FileWriter>) -> Result<()> {
        if writer.is_none() && self.columns.rows() > 0 {
            *writer = Some(FileWriter::new(day, self.layout.clone())?);
        }
        writer.as_mut().map_or(Ok(()), |writer| writer.write(&mut self.columns))
    }

    /// Bounds the memory of rows that are only learnt from.
    fn forget_rows(&mut self) {
        if self.columns.bytes() >= 8 << 20 {
            self.columns = Columns::new(&self.layout);
        }
    }

    async fn push(&mut self, record: &Record<'_>) -> Result<()> {
        let value = match record.value {
            Some(bytes) => self.decoder.decode(self.decoding, bytes).await?,
            None => Ok(Value::Null),
        };
        let fitted = match value {
            Ok(value) => self.fit(&value)?,
            Err(misfit) => Err(misfit),
        };
        let ended = match fitted {
            Ok(()) => self.columns.end_row(&self.layout, record, None),
            Err(Misfit(why)) => {
                self.raw.records += 1;
                let describe = || format!("partition {} offset {}: {why}", record.partition, record.offset);
                self.raw.first.get_or_insert_with(describe);
                let begun = self.columns.begin_row(&self.layout, &Value::Null);
                begun.and_then(|()| self.columns.end_row(&self.layout, record, record.value))
            }
        };
        ended.map_err(|misfit| anyhow!("the table cannot hold a record: {}", misfit.0))
    }

    /// Begins a row with a value, for which the schema grows if need be.
    fn fit(&mut self, value: &Value<'_>) -> Result<Result<(), Misfit>> {
        let mut grown = Ok(());
        if let Value::Decoded(decoded) = value {
            self.used_registry = true;
            // A registry's fields get their columns even if they are null.
            if self.learns && self.is_new(&decoded.kind_of_value) {
                grown = self.learn(Ok(shape_of(&decoded.kind_of_value)))?;
            }
        }
        let Err(misfit) = self.columns.begin_row(&self.layout, value) else { return Ok(Ok(())) };
        match value {
            Value::Json(json) if self.learns => grown = self.learn(Shape::of_json(json))?,
            // Why the schema could not grow says more than that a column is missing.
            _ if self.raw.first.is_none() => {
                grown = grown.and_then(|()| self.explain(value)).and(Err(misfit))
            }
            _ => grown = Err(misfit),
        }
        Ok(grown.and_then(|()| self.columns.begin_row(&self.layout, value)))
    }

    fn explain(&self, value: &Value<'_>) -> Result<(), Misfit> {
        let shape = match value {
            Value::Json(json) => Shape::of_json(json)?,
            Value::Decoded(decoded) => shape_of(&decoded.kind_of_value),
            Value::Null | Value::Bytes(_) => return Ok(()),
        };
        self.schema.clone().evolve(&shape, self.committed_id).map(drop)
    }

    fn is_new(&mut self, kind: &Arc<Type>) -> bool {
        if self.known_types.contains_key(&Arc::as_ptr(kind)) {
            return false;
        }
        if self.known_types.len() >= MAX_KNOWN_TYPES {
            self.known_types.clear();
        }
        self.known_types.insert(Arc::as_ptr(kind), kind.clone());
        true
    }

    fn learn(&mut self, shape: Result<Shape, Misfit>) -> Result<Result<(), Misfit>> {
        let evolved = shape.and_then(|shape| self.schema.evolve(&shape, self.committed_id));
        if let Ok(true) = evolved {
            self.layout = Arc::new(Layout::new(&self.schema)?);
            self.columns = Columns::new(&self.layout);
            self.has_changed = true;
        }
        Ok(evolved.map(drop))
    }
}
