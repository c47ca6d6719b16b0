//! Reading the rows of an earlier file back into columns, to merge it with others.
//!
//! The file may have an older schema. Its fields are matched by id, as an engine would: one that has been added since
//! is null, one that has been dropped is left out, and one that has been promoted is widened.

use anyhow::{Result, ensure};
use parquet::basic::Repetition;
use parquet::column::reader::ColumnReader;
use parquet::file::reader::RowGroupReader;
use parquet::schema::types::Type;

use super::leaf::Cells;
use super::{CELL_BYTES, Columns, Layout};

const ROWS_AT_ONCE: usize = 256;
/// Long lists, of structs that have since gained many fields, could otherwise take any amount of memory.
const MAX_CELLS_AT_ONCE: usize = 16 << 20;

/// A row group that is being read.
pub struct Reread {
    readers: Vec<ColumnReader>,
    rows_left: usize,
    /// For each of the layout's columns.
    origins: Vec<Origin>,
}

#[derive(Clone, Copy)]
enum Origin {
    Column(usize),
    /// The file lacks the field, but has the struct around it. Any column of that struct shows where the struct is.
    Absent(Struct),
}

/// A group in the file: its first column, and its levels.
#[derive(Clone, Copy, Default)]
struct Struct {
    column: usize,
    definition: i16,
    repetition: i16,
}

impl Reread {
    pub fn new(layout: &Layout, group: &dyn RowGroupReader) -> Result<Self> {
        let mut origins = Vec::new();
        let schema = group.metadata().schema_descr().root_schema();
        for field in schema.get_fields().iter().map(|field| field.get_basic_info()) {
            // The table still has it, so its values must not be lost.
            let is_renamed = field.has_id() && layout.left_out.contains(&field.id());
            ensure!(!is_renamed, "the column {:?} has been renamed", field.name());
        }
        find_origins(&layout.parquet, schema, Struct::default(), &mut origins)?;
        let readers = (0..group.num_columns()).map(|index| group.get_column_reader(index));
        let readers = readers.collect::<Result<_, _>>()?;
        Ok(Self { readers, rows_left: group.metadata().num_rows().try_into()?, origins })
    }

    /// Appends the next few rows, and says whether there were any.
    pub fn append_to(&mut self, columns: &mut Columns, layout: &Layout) -> Result<bool> {
        let rows = self.rows_left.min(ROWS_AT_ONCE);
        if rows == 0 {
            return Ok(false);
        }
        let read = self.readers.iter_mut().map(|reader| Cells::read(reader, rows));
        let read: Vec<Cells> = read.collect::<Result<_, _>>()?;
        let cell_limit = columns.cells + MAX_CELLS_AT_ONCE;
        for ((leaf, column), origin) in columns.leaves.iter_mut().zip(&layout.columns).zip(&self.origins) {
            let (Origin::Column(index) | Origin::Absent(Struct { column: index, .. })) = *origin;
            let cells = &read[index];
            if let Origin::Absent(around) = origin {
                for (definition, repetition) in
                    cells.levels().filter(|(_, level)| *level <= around.repetition)
                {
                    leaf.push_levels(definition.min(around.definition), repetition);
                }
            } else {
                columns.string_bytes += leaf.append(cells, column.kind)?;
            }
            columns.cells += cells.len();
            ensure!(
                columns.cells <= cell_limit,
                "its rows take over {} MiB",
                (MAX_CELLS_AT_ONCE * CELL_BYTES) >> 20
            );
        }
        columns.rows += rows;
        self.rows_left -= rows;
        Ok(true)
    }
}

/// `wanted` is a group of the layout, and `found` the same group in the file, which lies `at` that place.
fn find_origins(wanted: &Type, found: &Type, at: Struct, origins: &mut Vec<Origin>) -> Result<()> {
    let id = |field: &Type| field.get_basic_info().has_id().then(|| field.get_basic_info().id());
    let presence =
        |field: &Type| field.get_basic_info().has_repetition().then(|| field.get_basic_info().repetition());
    ensure!(column_count(found) > 0, "it has a struct with no fields");
    for field in wanted.get_fields() {
        let mut column = at.column;
        let same = found.get_fields().iter().find(|other| {
            // The repeated group inside a list or a map has no id.
            let is_same = id(other) == id(field) && (id(field).is_some() || other.name() == field.name());
            column += if is_same { 0 } else { column_count(other) };
            is_same
        });
        let Some(same) = same else {
            ensure!(presence(field) == Some(Repetition::OPTIONAL), "it lacks the field {:?}", field.name());
            origins.extend(std::iter::repeat_n(Origin::Absent(at), column_count(field)));
            continue;
        };
        let is_alike = presence(same) == presence(field) && same.is_group() == field.is_group();
        ensure!(is_alike, "its field {:?} is of another kind", field.name());
        if field.is_primitive() {
            origins.push(Origin::Column(column));
            continue;
        }
        let definition = at.definition + i16::from(presence(field) != Some(Repetition::REQUIRED));
        let repetition = at.repetition + i16::from(presence(field) == Some(Repetition::REPEATED));
        find_origins(field, same, Struct { column, definition, repetition }, origins)?;
    }
    Ok(())
}

fn column_count(field: &Type) -> usize {
    if field.is_primitive() { 1 } else { field.get_fields().iter().map(|field| column_count(field)).sum() }
}
