//! A row group in memory. Values are taken apart straight into its columns, with no tree in between.
//!
//! After each row, every column has the same number of rows. A value that turns out not to fit is taken back whole.

pub mod decimal;
mod decoded;
mod json;
mod layout;
mod leaf;
mod reread;
#[cfg(test)]
mod tests;

use parquet::file::writer::SerializedRowGroupWriter;
use tierlog_schemas::Decoded;

pub use self::decoded::shape_of;
pub use self::layout::{Column, Layout};
use self::layout::{Inside, Members, Node};
use self::leaf::{Leaf, Values};
pub use self::reread::Reread;
use crate::day;
use crate::schema::{Misfit, Primitive};
use crate::spool::Record;

/// What a cell takes at most, besides the bytes of a string.
const CELL_BYTES: usize = 12;
/// In one value. Each `{}` in a list of structs takes a cell in every column of that struct.
const MAX_CELLS: usize = 1_000_000;

const OTHER_TYPE: Misfit = Misfit::because("a field has another type in the table, or is out of its range");
const NO_COLUMN: Misfit = Misfit::because("a field has no column in the table");

/// A record's value, ready to be taken apart.
pub enum Value<'a> {
    Null,
    Bytes(&'a [u8]),
    Json(&'a str),
    Decoded(Decoded),
}

#[derive(Clone, Copy)]
enum Scalar<'a> {
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Decimal { digits: i128, scale: u8 },
    Text(&'a str),
    Bytes(&'a [u8]),
    Date(i32),
    Time(i64),
    Timestamp { micros: i64, utc: bool },
}

pub struct Columns {
    leaves: Vec<Leaf>,
    rows: usize,
    cells: usize,
    string_bytes: usize,
    /// What `cells` may reach within the present value.
    cell_limit: usize,
    /// For each struct that is being filled, which of its fields have been seen.
    seen: Vec<bool>,
}

impl Columns {
    pub fn new(layout: &Layout) -> Self {
        let leaves = layout.columns.iter().map(Column::new_leaf).collect();
        Self { leaves, rows: 0, cells: 0, string_bytes: 0, cell_limit: 0, seen: Vec::new() }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.cells * CELL_BYTES + self.string_bytes
    }

    /// Begins a row with its value, or else changes nothing.
    pub fn begin_row(&mut self, layout: &Layout, value: &Value<'_>) -> Result<(), Misfit> {
        let cells = self.cells;
        let string_bytes = self.string_bytes;
        self.cell_limit = cells + MAX_CELLS;
        let node = layout.value.as_ref();
        let outcome = match (value, node) {
            (Value::Null, None) => Ok(()),
            (Value::Null, Some(node)) => self.push_null(node, 0),
            // Even `{}`, which would otherwise look like a tombstone.
            (_, None) => Err(NO_COLUMN),
            (Value::Json(json), Some(node)) => json::push(self, node, json),
            (Value::Bytes(bytes), Some(node)) => self.push_scalar(node, 0, Scalar::Bytes(bytes)),
            (Value::Decoded(decoded), Some(node)) => decoded::push(self, node, decoded),
        };
        if outcome.is_err() {
            self.leaves.iter_mut().for_each(|leaf| leaf.truncate(self.rows));
            self.seen.clear();
            self.cells = cells;
            self.string_bytes = string_bytes;
        }
        outcome
    }

    /// Ends the row with the rest of its record.
    pub fn end_row(
        &mut self,
        layout: &Layout,
        record: &Record<'_>,
        raw_value: Option<&[u8]>,
    ) -> Result<(), Misfit> {
        self.cell_limit = usize::MAX;
        let timestamp =
            day::micros(record.timestamp_ms).map(|micros| Scalar::Timestamp { micros, utc: true });
        self.push_scalar(&layout.partition, 0, Scalar::Integer(record.partition.into()))?;
        self.push_scalar(&layout.offset, 0, Scalar::Integer(record.offset.cast_signed()))?;
        self.push_optional(&layout.timestamp, 0, timestamp)?;
        self.push_optional(&layout.key, 0, record.key.map(Scalar::Bytes))?;
        self.push_headers(&layout.headers, record)?;
        self.push_optional(&layout.raw_value, 0, raw_value.map(Scalar::Bytes))?;
        self.rows += 1;
        Ok(())
    }

    /// The indexes of the columns that hold a NaN.
    pub fn with_nan(&self) -> impl Iterator<Item = usize> {
        let has_nan = |leaf: &Leaf| match &leaf.values {
            Values::Float(all) => all.iter().any(|value| value.is_nan()),
            Values::Double(all) => all.iter().any(|value| value.is_nan()),
            _ => false,
        };
        self.leaves.iter().enumerate().filter(move |(_, leaf)| has_nan(leaf)).map(|(index, _)| index)
    }

    /// Writes its rows, and is then empty.
    pub fn drain_into(&mut self, mut group: SerializedRowGroupWriter<'_, Vec<u8>>) -> anyhow::Result<()> {
        for leaf in &mut self.leaves {
            let mut column = group.next_column()?.expect("the file has the same layout");
            leaf.drain_into(column.untyped())?;
            column.close()?;
        }
        group.close()?;
        self.rows = 0;
        self.cells = 0;
        self.string_bytes = 0;
        Ok(())
    }

    fn push_headers(&mut self, node: &Node, record: &Record<'_>) -> Result<(), Misfit> {
        let Inside::List { element, repetition } = &node.inside else { return Err(OTHER_TYPE) };
        let Inside::Struct(Members { nodes, .. }) = &element.inside else { return Err(OTHER_TYPE) };
        let mut level = 0;
        for (name, value) in record.headers() {
            self.push_scalar(&nodes[0], level, Scalar::Text(&String::from_utf8_lossy(name)))?;
            self.push_optional(&nodes[1], level, value.map(Scalar::Bytes))?;
            level = *repetition;
        }
        if level == 0 { self.push_empty(node, 0) } else { Ok(()) }
    }

    fn push_optional(
        &mut self,
        node: &Node,
        repetition: i16,
        scalar: Option<Scalar<'_>>,
    ) -> Result<(), Misfit> {
        match scalar {
            Some(scalar) => self.push_scalar(node, repetition, scalar),
            None => self.push_null(node, repetition),
        }
    }

    /// A number goes into a column of another type only if that holds it exactly.
    #[inline(always)]
    fn push_scalar(&mut self, node: &Node, repetition: i16, scalar: Scalar<'_>) -> Result<(), Misfit> {
        const EXACT: u64 = 1 << f64::MANTISSA_DIGITS;
        let Inside::Primitive(kind) = node.inside else { return Err(OTHER_TYPE) };
        self.count_cells(1)?;
        let leaf = &mut self.leaves[node.leaves.start];
        match (scalar, kind, &mut leaf.values) {
            (Scalar::Boolean(value), _, Values::Boolean(all)) => all.push(value),
            (Scalar::Integer(value), Primitive::Long, Values::Int64(all)) => all.push(value),
            (Scalar::Integer(value), Primitive::Int, Values::Int32(all)) => {
                all.push(value.try_into().map_err(|_| OTHER_TYPE)?);
            }
            (Scalar::Integer(value), _, Values::Double(all)) if value.unsigned_abs() <= EXACT => {
                all.push(value as f64);
            }
            (Scalar::Float(value), _, Values::Float(all)) => all.push(value),
            (Scalar::Float(value), _, Values::Double(all)) => all.push(value.into()),
            (Scalar::Double(value), _, Values::Double(all)) => all.push(value),
            (Scalar::Double(value), Primitive::Long, Values::Int64(all))
                if value.fract() == 0.0 && value.abs() < EXACT as f64 =>
            {
                all.push(value as i64);
            }
            (Scalar::Text(text), Primitive::String | Primitive::Binary, Values::Bytes(all)) => {
                self.string_bytes += text.len();
                all.push(text.as_bytes());
            }
            (Scalar::Bytes(bytes), Primitive::Binary, Values::Bytes(all)) => {
                self.string_bytes += bytes.len();
                all.push(bytes);
            }
            (Scalar::Date(days), Primitive::Date, Values::Int32(all)) => all.push(days),
            (Scalar::Time(micros), Primitive::Time, Values::Int64(all)) => all.push(micros),
            (Scalar::Timestamp { micros, utc }, _, Values::Int64(all))
                if kind == Primitive::Timestamp { utc } =>
            {
                all.push(micros);
            }
            (Scalar::Decimal { digits, scale }, Primitive::Decimal { precision, scale: same }, values)
                if scale == same && digits.unsigned_abs() < 10u128.pow(precision.into()) =>
            {
                match values {
                    Values::Int32(all) => all.push(digits as i32),
                    Values::Int64(all) => all.push(digits as i64),
                    Values::Bytes(all) => all.push_decimal(digits, precision),
                    _ => return Err(OTHER_TYPE),
                }
            }
            _ => return Err(OTHER_TYPE),
        }
        leaf.push_levels(node.definition, repetition);
        Ok(())
    }

    fn push_null(&mut self, node: &Node, repetition: i16) -> Result<(), Misfit> {
        if node.is_required {
            return Err(Misfit::because("it lacks a field that the table requires"));
        }
        self.push_absence(node, node.definition - 1, repetition)
    }

    /// A list or a map that has nothing in it.
    fn push_empty(&mut self, node: &Node, repetition: i16) -> Result<(), Misfit> {
        self.push_absence(node, node.definition, repetition)
    }

    fn push_absence(&mut self, node: &Node, definition: i16, repetition: i16) -> Result<(), Misfit> {
        self.count_cells(node.leaves.len())?;
        self.leaves[node.leaves.clone()].iter_mut().for_each(|leaf| leaf.push_levels(definition, repetition));
        Ok(())
    }

    #[inline]
    fn count_cells(&mut self, cells: usize) -> Result<(), Misfit> {
        self.cells += cells;
        if self.cells > self.cell_limit {
            return Err(Misfit::of(format_args!("it takes more than {MAX_CELLS} cells")));
        }
        Ok(())
    }

    /// Gives where the struct's fields lie in `seen`.
    fn begin_struct(&mut self, members: &Members) -> usize {
        let base = self.seen.len();
        self.seen.resize(base + members.nodes.len(), false);
        base
    }

    #[inline]
    fn see_field(&mut self, base: usize, index: usize) -> Result<(), Misfit> {
        match std::mem::replace(&mut self.seen[base + index], true) {
            true => Err(Misfit::because("it has a field twice")),
            false => Ok(()),
        }
    }

    /// The fields that were not seen are null.
    fn end_struct(&mut self, members: &Members, base: usize, repetition: i16) -> Result<(), Misfit> {
        for (index, node) in members.nodes.iter().enumerate() {
            if !self.seen[base + index] {
                self.push_null(node, repetition)?;
            }
        }
        self.seen.truncate(base);
        Ok(())
    }
}
