//! The type of one value, before the table has given ids to its fields.

use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use tierlog_schemas::Type;

use super::{MAX_DEPTH, MAX_FIELDS, Misfit, Primitive};

#[derive(Debug, Default)]
pub enum Shape {
    /// Only nulls were seen.
    #[default]
    Unknown,
    Primitive(Primitive),
    Struct(Vec<(String, Shape)>),
    List(Box<Shape>),
    Map(Box<Shape>),
}

impl Shape {
    pub fn of_json(json: &str) -> Result<Self, Misfit> {
        let mut shape = Self::Unknown;
        let mut parser = serde_json::Deserializer::from_str(json);
        let seen = Observer { shape: &mut shape, fields: &mut 0, depth: 0 }.deserialize(&mut parser);
        seen.and_then(|()| parser.end()).map_err(Misfit::of)?;
        match shape {
            Self::Struct(_) => Ok(shape),
            _ => Err(Misfit::because("it is not a JSON object")),
        }
    }

    pub fn of_type(kind: &Type) -> Self {
        Self::Primitive(match kind {
            Type::Struct(fields) => {
                let fields = fields.iter().map(|field| (field.name.clone(), Self::of_type(&field.kind)));
                return Self::Struct(fields.collect());
            }
            Type::List(element) => return Self::List(Self::of_type(element).into()),
            Type::Map(value) => return Self::Map(Self::of_type(value).into()),
            Type::Boolean => Primitive::Boolean,
            Type::Int => Primitive::Int,
            Type::Long => Primitive::Long,
            Type::Float => Primitive::Float,
            Type::Double => Primitive::Double,
            &Type::Decimal { precision, scale } => Primitive::Decimal { precision, scale },
            Type::String | Type::Json => Primitive::String,
            Type::Bytes => Primitive::Binary,
            Type::Date => Primitive::Date,
            Type::Time => Primitive::Time,
            &Type::Timestamp { utc } => Primitive::Timestamp { utc },
        })
    }

    /// How many fields a column of this shape takes, with itself. None if no value in it has a type, since Parquet has
    /// no column without one, and no empty struct.
    pub(super) fn field_count(&self) -> usize {
        let with_own = |inside: usize, own: usize| if inside == 0 { 0 } else { inside + own };
        match self {
            Self::Unknown => 0,
            Self::Primitive(_) => 1,
            Self::Struct(fields) => with_own(fields.iter().map(|(_, shape)| shape.field_count()).sum(), 1),
            Self::List(element) => with_own(element.field_count(), 1),
            Self::Map(value) => with_own(value.field_count(), 2),
        }
    }
}

/// Adds what it sees of a JSON value to `shape`, which the elements of an array share.
struct Observer<'a> {
    shape: &'a mut Shape,
    /// The distinct names in the whole document so far.
    fields: &'a mut usize,
    depth: usize,
}

impl Observer<'_> {
    fn see<E: Error>(self, seen: Primitive) -> Result<(), E> {
        *self.shape = Shape::Primitive(match (&*self.shape, seen) {
            (Shape::Unknown, _) => seen,
            (Shape::Primitive(known), _) if *known == seen => seen,
            (Shape::Primitive(Primitive::Long), Primitive::Double)
            | (Shape::Primitive(Primitive::Double), Primitive::Long) => Primitive::Double,
            _ => return Err(mixed()),
        });
        Ok(())
    }
}

fn mixed<E: Error>() -> E {
    E::custom("it has values of several types in one place")
}

impl<'de> DeserializeSeed<'de> for Observer<'_> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(Error::custom(format_args!("it is nested more than {MAX_DEPTH} deep")));
        }
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Observer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        self.see(Primitive::Boolean)
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<(), E> {
        self.see(Primitive::Long)
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<(), E> {
        self.see(Primitive::Long)
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        self.see(Primitive::Double)
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        self.see(Primitive::String)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let Shape::Unknown = self.shape {
            *self.shape = Shape::List(Box::default());
        }
        let Shape::List(shape) = self.shape else { return Err(mixed()) };
        let depth = self.depth + 1;
        while items.next_element_seed(Observer { shape, fields: self.fields, depth })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        if let Shape::Unknown = self.shape {
            *self.shape = Shape::Struct(Vec::new());
        }
        let Shape::Struct(known) = self.shape else { return Err(mixed()) };
        while let Some(name) = entries.next_key::<String>()? {
            let index = known.iter().position(|(known, _)| *known == name).unwrap_or(known.len());
            if index == known.len() {
                *self.fields += 1;
                if *self.fields > MAX_FIELDS {
                    return Err(Error::custom(format_args!("it has more than {MAX_FIELDS} fields")));
                }
                known.push((name, Shape::Unknown));
            }
            let shape = &mut known[index].1;
            entries.next_value_seed(Observer { shape, fields: self.fields, depth: self.depth + 1 })?;
        }
        Ok(())
    }
}
