//! The layout of a request, and the walk that proves that some bytes have it.
//!
//! Bytes that pass decode without an error, into at most [`REQUEST_ENTRIES`] structs.

use super::Reader;
use crate::error::Disconnect;
use crate::limits::REQUEST_ENTRIES;

/// One field of a request.
#[derive(Debug)]
pub enum Field {
    Bool,
    I8,
    I16,
    I32,
    I64,
    Id,
    Str,
    Blob,
    /// An array of plain values.
    Array(&'static Field),
    /// An array of structs.
    Structs(&'static [Field]),
    /// One struct, or null.
    Optional(&'static [Field]),
    /// A string, bytes or an array that may be null.
    Nullable(&'static Field),
    /// Present from this version on.
    Since(i16, &'static Field),
    /// Present up to and in this version.
    Until(i16, &'static Field),
}

/// Moves `reader` past a struct with these fields.
pub fn check(reader: &mut Reader<'_>, fields: &[Field], version: i16) -> Result<(), Disconnect> {
    Walk { reader, version, entries: 0 }.fields(fields)
}

struct Walk<'r, 'a> {
    reader: &'r mut Reader<'a>,
    version: i16,
    entries: usize,
}

impl Walk<'_, '_> {
    fn fields(&mut self, fields: &[Field]) -> Result<(), Disconnect> {
        fields.iter().try_for_each(|field| self.required(field))?;
        let tags = self.reader.tags()?;
        self.count(tags)
    }

    fn required(&mut self, field: &Field) -> Result<(), Disconnect> {
        self.field(field)?.ok_or_else(|| Disconnect::new("a field that must have a value is null"))
    }

    /// `None` is a null.
    fn field(&mut self, field: &Field) -> Result<Option<()>, Disconnect> {
        let width = match *field {
            Field::Bool | Field::I8 => 1,
            Field::I16 => 2,
            Field::I32 => 4,
            Field::I64 => 8,
            Field::Id => 16,
            Field::Str => return Ok(self.reader.string()?.map(drop)),
            Field::Blob => return Ok(self.reader.bytes()?.map(drop)),
            Field::Array(item) => return self.array(|walk| walk.required(item)),
            Field::Structs(fields) => return self.array(|walk| walk.fields(fields)),
            Field::Optional(fields) => match self.reader.i8()? {
                -1 => 0,
                1 => return self.fields(fields).map(Some),
                other => return Err(Disconnect::new(format_args!("a struct starts with {other}"))),
            },
            Field::Nullable(field) => return self.field(field).map(|_| Some(())),
            Field::Since(first, field) if self.version >= first => return self.field(field),
            Field::Until(last, field) if self.version <= last => return self.field(field),
            Field::Since(..) | Field::Until(..) => 0,
        };
        self.reader.take(width).map(|_| Some(()))
    }

    fn array(
        &mut self,
        item: impl Fn(&mut Self) -> Result<(), Disconnect>,
    ) -> Result<Option<()>, Disconnect> {
        let Some(length) = self.reader.length()? else { return Ok(None) };
        self.count(length)?;
        (0..length).try_for_each(|_| item(self)).map(Some)
    }

    fn count(&mut self, entries: usize) -> Result<(), Disconnect> {
        self.entries += entries;
        if self.entries > REQUEST_ENTRIES {
            return Err(Disconnect::new(format_args!(
                "the request has over {REQUEST_ENTRIES} array entries"
            )));
        }
        Ok(())
    }
}
