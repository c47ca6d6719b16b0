//! One primitive column of a row group, as Parquet stores it: the values that are not null, and two levels for each
//! cell. The definition level says how much of the path to the cell is present, and the repetition level at which
//! list it begins a new element.

use bytes::Bytes;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{AsBytes, ByteArray, DataType};
use parquet::errors::{ParquetError, Result};

use super::decimal;
use crate::schema::Primitive;

/// How many cells are handed to Parquet at once.
const BATCH_CELLS: usize = 4096;

pub struct Leaf {
    pub values: Values,
    definitions: Vec<i16>,
    /// Empty outside lists and maps.
    repetitions: Vec<i16>,
    max_definition: i16,
    is_repeated: bool,
    rows: usize,
}

pub enum Values {
    Boolean(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Bytes(Packed),
}

/// Strings of bytes, one after another.
#[derive(Default)]
pub struct Packed {
    data: Vec<u8>,
    ends: Vec<usize>,
}

impl Packed {
    pub fn push(&mut self, bytes: &[u8]) {
        self.data.extend_from_slice(bytes);
        self.ends.push(self.data.len());
    }

    pub fn push_decimal(&mut self, digits: i128, precision: u8) {
        self.push(&digits.to_be_bytes()[size_of::<i128>() - decimal::width(precision)..]);
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |end| &self.data[std::mem::replace(&mut start, *end)..*end])
    }

    /// Takes them all out, as slices of one buffer.
    fn drain(&mut self) -> impl Iterator<Item = ByteArray> + use<> {
        let Self { data, ends } = std::mem::take(self);
        let data = Bytes::from(data);
        let mut start = 0;
        ends.into_iter().map(move |end| data.slice(std::mem::replace(&mut start, end)..end).into())
    }
}

impl Leaf {
    pub fn new(values: Values, max_definition: i16, is_repeated: bool) -> Self {
        Self {
            values,
            definitions: Vec::new(),
            repetitions: Vec::new(),
            max_definition,
            is_repeated,
            rows: 0,
        }
    }

    #[inline]
    pub fn push_levels(&mut self, definition: i16, repetition: i16) {
        self.definitions.push(definition);
        if self.is_repeated {
            self.repetitions.push(repetition);
        }
        self.rows += usize::from(repetition == 0);
    }

    /// Takes back whatever was pushed after the first `rows` rows.
    pub fn truncate(&mut self, rows: usize) {
        while self.rows > rows {
            if self.definitions.pop() == Some(self.max_definition) {
                self.values.pop();
            }
            self.rows -= usize::from(self.repetitions.pop().unwrap_or(0) == 0);
        }
    }

    /// Writes all of its cells, and gives up their memory, since another column may be the large one next time.
    pub fn drain_into(&mut self, writer: &mut ColumnWriter<'_>) -> Result<()> {
        use std::mem::take;
        let levels = Levels {
            definitions: take(&mut self.definitions),
            repetitions: take(&mut self.repetitions),
            max_definition: self.max_definition,
        };
        self.rows = 0;
        match (writer, &mut self.values) {
            (ColumnWriter::BoolColumnWriter(to), Values::Boolean(all)) => levels.write(to, take(all)),
            (ColumnWriter::Int32ColumnWriter(to), Values::Int32(all)) => levels.write(to, take(all)),
            (ColumnWriter::Int64ColumnWriter(to), Values::Int64(all)) => levels.write(to, take(all)),
            (ColumnWriter::FloatColumnWriter(to), Values::Float(all)) => levels.write(to, take(all)),
            (ColumnWriter::DoubleColumnWriter(to), Values::Double(all)) => levels.write(to, take(all)),
            (ColumnWriter::ByteArrayColumnWriter(to), Values::Bytes(all)) => levels.write(to, all.drain()),
            (ColumnWriter::FixedLenByteArrayColumnWriter(to), Values::Bytes(all)) => {
                levels.write(to, all.drain().map(Into::into))
            }
            _ => Err(other_type()),
        }
    }

    /// Appends cells of the same field, which may have had a narrower type. Gives the size of their strings.
    pub fn append(&mut self, cells: &Cells, kind: Primitive) -> Result<usize> {
        let mut string_bytes = 0;
        match (&cells.values, &mut self.values, kind) {
            (Values::Boolean(from), Values::Boolean(all), _) => all.extend(from),
            (Values::Int32(from), Values::Int32(all), _) => all.extend(from),
            (Values::Int32(from), Values::Int64(all), _) => all.extend(from.iter().copied().map(i64::from)),
            (Values::Int64(from), Values::Int64(all), _) => all.extend(from),
            (Values::Float(from), Values::Float(all), _) => all.extend(from),
            (Values::Float(from), Values::Double(all), _) => all.extend(from.iter().copied().map(f64::from)),
            (Values::Double(from), Values::Double(all), _) => all.extend(from),
            (from, Values::Bytes(all), Primitive::Decimal { precision, .. }) => {
                let numbers: Vec<i128> = match from {
                    Values::Int32(from) => from.iter().copied().map(i128::from).collect(),
                    Values::Int64(from) => from.iter().copied().map(i128::from).collect(),
                    Values::Bytes(from) => from.iter().map(decimal::from_bytes).collect(),
                    _ => return Err(other_type()),
                };
                numbers.into_iter().for_each(|digits| all.push_decimal(digits, precision));
            }
            (Values::Bytes(from), Values::Bytes(all), _) => {
                string_bytes = from.data.len();
                from.iter().for_each(|bytes| all.push(bytes));
            }
            _ => return Err(other_type()),
        }
        cells.levels().for_each(|(definition, repetition)| self.push_levels(definition, repetition));
        Ok(string_bytes)
    }
}

/// Whole rows of a column, as they were read from a file.
pub struct Cells {
    values: Values,
    levels: Levels,
}

impl Cells {
    pub fn read(reader: &mut ColumnReader, rows: usize) -> Result<Self> {
        fn pack<T: AsBytes>(strings: Vec<T>) -> Values {
            let mut all = Packed::default();
            strings.iter().for_each(|string| all.push(string.as_bytes()));
            Values::Bytes(all)
        }
        let mut levels = Levels { definitions: Vec::new(), repetitions: Vec::new(), max_definition: 0 };
        let values = match reader {
            ColumnReader::BoolColumnReader(from) => Values::Boolean(levels.read(from, rows)?),
            ColumnReader::Int32ColumnReader(from) => Values::Int32(levels.read(from, rows)?),
            ColumnReader::Int64ColumnReader(from) => Values::Int64(levels.read(from, rows)?),
            ColumnReader::FloatColumnReader(from) => Values::Float(levels.read(from, rows)?),
            ColumnReader::DoubleColumnReader(from) => Values::Double(levels.read(from, rows)?),
            ColumnReader::ByteArrayColumnReader(from) => pack(levels.read(from, rows)?),
            ColumnReader::FixedLenByteArrayColumnReader(from) => pack(levels.read(from, rows)?),
            ColumnReader::Int96ColumnReader(_) => return Err(other_type()),
        };
        // A file stores no levels that can only be 0.
        levels.definitions.resize(levels.definitions.len().max(rows), 0);
        levels.repetitions.resize(levels.definitions.len(), 0);
        Ok(Self { values, levels })
    }

    pub fn len(&self) -> usize {
        self.levels.definitions.len()
    }

    /// Each cell's definition and repetition.
    pub fn levels(&self) -> impl Iterator<Item = (i16, i16)> {
        self.levels.definitions.iter().copied().zip(self.levels.repetitions.iter().copied())
    }
}

impl Values {
    fn pop(&mut self) {
        match self {
            Self::Boolean(all) => drop(all.pop()),
            Self::Int32(all) => drop(all.pop()),
            Self::Int64(all) => drop(all.pop()),
            Self::Float(all) => drop(all.pop()),
            Self::Double(all) => drop(all.pop()),
            Self::Bytes(Packed { data, ends }) => {
                ends.pop();
                data.truncate(ends.last().copied().unwrap_or(0));
            }
        }
    }
}

struct Levels {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    max_definition: i16,
}

impl Levels {
    fn write<T: DataType>(
        &self,
        writer: &mut ColumnWriterImpl<'_, T>,
        values: impl IntoIterator<Item = T::T>,
    ) -> Result<()> {
        let mut values = values.into_iter();
        let mut batch = Vec::new();
        let mut start = 0;
        while start < self.definitions.len() {
            let mut end = self.definitions.len().min(start + BATCH_CELLS);
            // A batch must end where a row does.
            while self.repetitions.get(end).is_some_and(|level| *level > 0) {
                end += 1;
            }
            let definitions = &self.definitions[start..end];
            let present = definitions.iter().filter(|level| **level == self.max_definition).count();
            batch.clear();
            batch.extend(values.by_ref().take(present));
            writer.write_batch(&batch, Some(definitions), self.repetitions.get(start..end))?;
            start = end;
        }
        Ok(())
    }

    fn read<T: DataType>(&mut self, reader: &mut ColumnReaderImpl<T>, rows: usize) -> Result<Vec<T::T>> {
        let mut values = Vec::new();
        let (read, _, _) = reader.read_records(
            rows,
            Some(&mut self.definitions),
            Some(&mut self.repetitions),
            &mut values,
        )?;
        if read != rows {
            return Err(ParquetError::General(format!("a column has {read} of its {rows} rows")));
        }
        Ok(values)
    }
}

fn other_type() -> ParquetError {
    ParquetError::General("a column has another type in the file".to_owned())
}
