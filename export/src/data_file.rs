//! Parquet files: writing one, merging several, and what a manifest says of each.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;

use crate::columns::{Column, Columns, Layout, Reread, decimal};
use crate::day::Day;
use crate::schema::{Primitive, TIMESTAMP};

/// In memory, before it is encoded.
const ROW_GROUP_BYTES: usize = 64 << 20;
/// As in Iceberg's own writers, so that a wide table's manifests stay small.
const COLUMNS_WITH_STATISTICS: usize = 100;

#[derive(Clone, Debug)]
pub struct DataFile {
    pub day: Day,
    pub records: u64,
    pub bytes: u64,
    pub statistics: Vec<ColumnStatistics>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnStatistics {
    pub id: i32,
    pub values: i64,
    pub nulls: Option<i64>,
    /// The lower and the upper, in Iceberg's binary form for a single value.
    pub bounds: Option<(Vec<u8>, Vec<u8>)>,
}

/// A file that is being built in memory.
pub struct FileWriter {
    day: Day,
    layout: Arc<Layout>,
    parquet: SerializedFileWriter<Vec<u8>>,
    columns_with_nan: HashSet<usize>,
}

impl FileWriter {
    pub fn new(day: Day, layout: Arc<Layout>) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
            .set_column_dictionary_enabled("offset".into(), false)
            .set_column_dictionary_enabled(TIMESTAMP.into(), false)
            // A page is ended only between batches, so small ones keep pages of large values near their size.
            .set_write_batch_size(256)
            .build();
        let parquet = SerializedFileWriter::new(Vec::new(), layout.parquet.clone(), properties.into())?;
        Ok(Self { day, layout, parquet, columns_with_nan: HashSet::new() })
    }

    pub fn bytes(&self) -> u64 {
        self.parquet.bytes_written() as u64
    }

    /// Writes whatever `columns` holds as a row group.
    pub fn write(&mut self, columns: &mut Columns) -> Result<()> {
        if columns.rows() > 0 {
            self.columns_with_nan.extend(columns.with_nan());
            columns.drain_into(self.parquet.next_row_group()?)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(DataFile, Bytes)> {
        let metadata = self.parquet.finish()?;
        let bytes = Bytes::from(std::mem::take(self.parquet.inner_mut()));
        // Engines skip no files by what is inside a list or a map.
        let columns = self.layout.columns.iter().enumerate().filter(|(_, column)| !column.is_repeated);
        let statistics = columns.map(|(index, column)| {
            let mut statistics = statistics(&metadata, index, column);
            // Bounds leave NaN out, and an engine could then delete a whole file as if all of it lay within them.
            statistics.bounds.take_if(|_| self.columns_with_nan.contains(&index));
            statistics
        });
        let file = DataFile {
            day: self.day,
            records: metadata.file_metadata().num_rows().cast_unsigned(),
            bytes: bytes.len() as u64,
            statistics: statistics.take(COLUMNS_WITH_STATISTICS).collect(),
        };
        Ok((file, bytes))
    }
}

/// How much to gather for a row group, so that a file ends soon after it reaches `file_bytes`.
pub fn row_group_bytes(file_bytes: u64) -> usize {
    ROW_GROUP_BYTES.min(file_bytes as usize)
}

/// One file with the rows of several, which may have earlier layouts.
pub fn merge(day: Day, layout: &Arc<Layout>, files: Vec<Bytes>) -> Result<(DataFile, Bytes)> {
    let mut writer = FileWriter::new(day, layout.clone())?;
    let mut columns = Columns::new(layout);
    for file in files {
        let reader = SerializedFileReader::new(file)?;
        for index in 0..reader.num_row_groups() {
            let mut rows = Reread::new(layout, &*reader.get_row_group(index)?)?;
            while rows.append_to(&mut columns, layout)? {
                if columns.bytes() >= ROW_GROUP_BYTES {
                    writer.write(&mut columns)?;
                }
            }
        }
    }
    writer.write(&mut columns)?;
    writer.finish()
}

fn statistics(metadata: &ParquetMetaData, index: usize, column: &Column) -> ColumnStatistics {
    let chunks: Vec<_> = metadata.row_groups().iter().map(|group| group.column(index)).collect();
    let nulls = |chunk: &parquet::file::metadata::ColumnChunkMetaData| {
        chunk.statistics()?.null_count_opt().map(u64::cast_signed)
    };
    // A chunk that has values and no bounds leaves the file without bounds.
    let with_values = chunks.iter().filter(|chunk| nulls(chunk) != Some(chunk.num_values()));
    let ranges: Option<Vec<_>> = with_values.map(|chunk| range(chunk.statistics()?)).collect();
    let widest = ranges.into_iter().flatten().reduce(|(lower, upper), (min, max)| {
        (if min < lower { min } else { lower }, if max > upper { max } else { upper })
    });
    ColumnStatistics {
        id: column.id,
        values: chunks.iter().map(|chunk| chunk.num_values()).sum(),
        nulls: chunks.iter().map(|chunk| nulls(chunk)).sum(),
        bounds: widest.map(|(lower, upper)| (lower.encode(column.kind), upper.encode(column.kind))),
    }
}

#[derive(PartialEq, PartialOrd)]
enum Bound<'a> {
    Integer(i128),
    Real(f64),
    Bytes(&'a [u8]),
}

/// Parquet cuts long strings short, and raises the upper one so that it remains a bound.
fn range(statistics: &Statistics) -> Option<(Bound<'_>, Bound<'_>)> {
    fn both<'a, T>(
        of: &'a parquet::file::statistics::ValueStatistics<T>,
        bound: impl Fn(&'a T) -> Bound<'a>,
    ) -> Option<(Bound<'a>, Bound<'a>)> {
        Some((bound(of.min_opt()?), bound(of.max_opt()?)))
    }
    let range = match statistics {
        Statistics::Boolean(of) => both(of, |value| Bound::Integer((*value).into())),
        Statistics::Int32(of) => both(of, |value| Bound::Integer((*value).into())),
        Statistics::Int64(of) => both(of, |value| Bound::Integer((*value).into())),
        Statistics::Float(of) => both(of, |value| Bound::Real((*value).into())),
        Statistics::Double(of) => both(of, |value| Bound::Real(*value)),
        Statistics::ByteArray(of) => both(of, |value| Bound::Bytes(value.data())),
        Statistics::FixedLenByteArray(of) => {
            both(of, |value| Bound::Integer(decimal::from_bytes(value.data())))
        }
        Statistics::Int96(_) => None,
    };
    // A string whose start cannot be raised is kept whole, however long it is.
    range.filter(|(min, max)| min <= max && !matches!(max, Bound::Bytes(bytes) if bytes.len() > 256))
}

impl Bound<'_> {
    fn encode(&self, kind: Primitive) -> Vec<u8> {
        match (self, kind) {
            (Self::Bytes(bytes), _) => bytes.to_vec(),
            (Self::Real(value), Primitive::Float) => (*value as f32).to_le_bytes().into(),
            (Self::Real(value), _) => value.to_le_bytes().into(),
            (Self::Integer(value), Primitive::Boolean) => vec![*value as u8],
            (Self::Integer(value), Primitive::Int | Primitive::Date) => (*value as i32).to_le_bytes().into(),
            (Self::Integer(digits), Primitive::Decimal { .. }) => {
                // Big-endian, in the fewest bytes that keep its sign.
                let sign_bits = if *digits < 0 { digits.leading_ones() } else { digits.leading_zeros() };
                digits.to_be_bytes()[(sign_bits as usize - 1) / 8..].into()
            }
            (Self::Integer(value), _) => (*value as i64).to_le_bytes().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_bound_takes_the_fewest_bytes_that_keep_its_sign() {
        let encode = |digits| Bound::Integer(digits).encode(Primitive::Decimal { precision: 20, scale: 0 });
        assert_eq!([0, 127, 128].map(encode), [vec![0], vec![0x7f], vec![0, 0x80]]);
        assert_eq!([-1, -128, -129].map(encode), [vec![0xff], vec![0x80], vec![0xff, 0x7f]]);
    }
}
