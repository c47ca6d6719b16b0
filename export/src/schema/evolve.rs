//! Growing the `value` column to hold a new shape.
//!
//! Fields are matched by name, so their order in a record does not matter. None is ever dropped or given another id,
//! and a new one takes an id that the table has never used. A shape is taken in whole or not at all.

use std::collections::HashSet;

use super::{Field, Kind, Misfit, Primitive, RAW_VALUE, Schema, Shape, VALUE};

/// The most fields inside `value`, counting structs, lists' elements, and maps' keys and values.
pub const MAX_FIELDS: usize = 1000;
/// Each level takes three in the table's metadata, and JSON parsers stop at 128.
pub const MAX_DEPTH: usize = 32;
const MAX_NAME_BYTES: usize = 255;

/// What a shape asks of the table.
#[derive(Default)]
struct Needs {
    fields: usize,
    widens: bool,
}

impl Schema {
    /// Makes room for `shape`, and says whether that changed anything. Fields with ids above `committed_id` are in no
    /// committed file yet, so they may change in ways that Iceberg does not allow.
    pub fn evolve(&mut self, shape: &Shape, committed_id: i32) -> Result<bool, Misfit> {
        let position = self.fields.iter().position(|field| field.name == VALUE);
        let known = position.map(|position| &self.fields[position]);
        // This changes and copies nothing, as a topic may have millions of values that fail here.
        let mut needs = Needs::default();
        needs.add(known, shape, committed_id)?;
        if needs.fields == 0 && !needs.widens {
            return Ok(false);
        }
        if known.map_or(0, field_count) + needs.fields > 1 + MAX_FIELDS {
            return Err(Misfit::of(format_args!("the table would have more than {MAX_FIELDS} fields")));
        }

        let mut grower = Grower { last_id: self.last_column_id, committed_id };
        if grower.last_id.checked_add(needs.fields as i32).is_none() {
            return Err(Misfit::because("the table has no field ids left"));
        }
        let mut fields = self.fields.clone();
        match position {
            Some(position) => grower.grow(&mut fields[position], shape),
            None => {
                let before = fields.iter().position(|field| field.name == RAW_VALUE).unwrap_or(fields.len());
                fields.splice(before..before, grower.new_field(VALUE, shape));
            }
        }
        let mut paths = HashSet::new();
        fields.iter().try_for_each(|field| check_paths(field, "", 0, &mut paths))?;
        *self = Self { fields, last_column_id: grower.last_id };
        Ok(true)
    }
}

impl Needs {
    fn add(&mut self, known: Option<&Field>, shape: &Shape, committed_id: i32) -> Result<(), Misfit> {
        let Some(known) = known else {
            self.fields += shape.field_count();
            return Ok(());
        };
        let other_type =
            || Misfit::of(format_args!("its field {:?} has another type in the table", known.name));
        match (&known.kind, shape) {
            (_, Shape::Unknown) => {}
            (&Kind::Primitive(column), &Shape::Primitive(value)) => {
                self.widens |=
                    wider(column, value, known.id > committed_id).ok_or_else(other_type)? != column;
            }
            (Kind::Struct(fields), Shape::Struct(shapes)) => {
                for (name, shape) in shapes {
                    self.add(fields.iter().find(|field| field.name == *name), shape, committed_id)?;
                }
            }
            (Kind::List(inner), Shape::List(shape)) | (Kind::Map { value: inner, .. }, Shape::Map(shape)) => {
                self.add(Some(inner), shape, committed_id)?;
            }
            _ => return Err(other_type()),
        }
        Ok(())
    }
}

struct Grower {
    last_id: i32,
    committed_id: i32,
}

impl Grower {
    fn grow(&mut self, known: &mut Field, shape: &Shape) {
        match (&mut known.kind, shape) {
            (Kind::Primitive(column), &Shape::Primitive(value)) => {
                *column = wider(*column, value, known.id > self.committed_id).unwrap_or(*column);
            }
            (Kind::Struct(fields), Shape::Struct(shapes)) => {
                for (name, shape) in shapes {
                    match fields.iter_mut().find(|field| field.name == *name) {
                        Some(field) => self.grow(field, shape),
                        None => fields.extend(self.new_field(name, shape)),
                    }
                }
            }
            (Kind::List(inner), Shape::List(shape)) | (Kind::Map { value: inner, .. }, Shape::Map(shape)) => {
                self.grow(inner, shape);
            }
            _ => {}
        }
    }

    fn new_field(&mut self, name: &str, shape: &Shape) -> Option<Field> {
        if shape.field_count() == 0 {
            return None;
        }
        let id = self.new_id();
        let kind = match shape {
            Shape::Unknown => return None,
            Shape::Primitive(primitive) => Kind::Primitive(*primitive),
            Shape::Struct(shapes) => {
                Kind::Struct(shapes.iter().filter_map(|(name, shape)| self.new_field(name, shape)).collect())
            }
            Shape::List(element) => Kind::List(self.new_field("element", element)?.into()),
            Shape::Map(value) => Kind::Map {
                key: Field::required(self.new_id(), "key", Kind::Primitive(Primitive::String)).into(),
                value: self.new_field("value", value)?.into(),
            },
        };
        Some(Field::optional(id, name, kind))
    }

    fn new_id(&mut self) -> i32 {
        self.last_id += 1;
        self.last_id
    }
}

/// The type that a column must have to hold a value as well.
fn wider(column: Primitive, value: Primitive, is_uncommitted: bool) -> Option<Primitive> {
    use Primitive::{Binary, Decimal, Double, Float, Int, Long, String};
    match (column, value) {
        _ if column == value => Some(column),
        (Long, Int) | (Double, Int | Long | Float) | (Binary, String) => Some(column),
        (Int, Long) | (Float, Double) => Some(value),
        (Int | Long, Float | Double) if is_uncommitted => Some(Double),
        (Decimal { precision, scale }, Decimal { precision: other, scale: same }) if scale == same => {
            Some(Decimal { precision: precision.max(other), scale })
        }
        _ => None,
    }
}

fn field_count(field: &Field) -> usize {
    1 + field.children().into_iter().map(field_count).sum::<usize>()
}

/// Engines find a field by its path, joined with dots and often in lower case. They refuse a whole table in which two
/// fields have one path, so a single record could otherwise make the table unreadable.
fn check_paths(field: &Field, parent: &str, depth: usize, paths: &mut HashSet<String>) -> Result<(), Misfit> {
    let name = &field.name;
    if depth > MAX_DEPTH {
        return Err(Misfit::of(format_args!("it is nested more than {MAX_DEPTH} deep")));
    }
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        return Err(Misfit::of(format_args!(
            "a field's name is empty, has a NUL, or is over {MAX_NAME_BYTES} bytes"
        )));
    }
    let path = format!("{parent}.{}", name.to_lowercase());
    field.children().into_iter().try_for_each(|child| check_paths(child, &path, depth + 1, paths))?;
    if !paths.insert(path) {
        return Err(Misfit::of(format_args!("engines could not tell its field {name:?} from another")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evolve(schema: &mut Schema, json: &str, committed_id: i32) -> Result<bool, Misfit> {
        schema.evolve(&Shape::of_json(json)?, committed_id)
    }

    /// Each field of `value`, as its name, its id and any primitive type.
    fn outline(schema: &Schema) -> String {
        fn describe(field: &Field) -> String {
            let inside = match &field.kind {
                Kind::Primitive(primitive) => primitive.to_string(),
                _ => field.children().into_iter().map(describe).collect::<Vec<_>>().join(" "),
            };
            format!("{}:{}({inside})", field.name, field.id)
        }
        describe(schema.column(VALUE).unwrap())
    }

    #[test]
    fn ids_outlive_reordering_and_are_never_used_twice() {
        let mut schema = Schema::base();
        assert!(evolve(&mut schema, r#"{"a": {"x": 1, "y": "s"}, "none": null, "empty": [{}]}"#, 9).unwrap());
        assert!(!evolve(&mut schema, r#"{"a": {"y": "s", "x": 1}}"#, 13).unwrap());
        assert_eq!(outline(&schema), "value:10(a:11(x:12(long) y:13(string)))");

        let Kind::Struct(fields) = &mut schema.fields[5].kind else { panic!() };
        let Kind::Struct(fields) = &mut fields[0].kind else { panic!() };
        fields.pop();
        assert!(evolve(&mut schema, r#"{"a": {"y": [true]}}"#, 13).unwrap());
        assert_eq!(outline(&schema), "value:10(a:11(x:12(long) y:14(element:15(boolean))))");
    }

    #[test]
    fn a_long_becomes_a_double_only_before_it_is_committed() {
        let mut schema = Schema::base();
        evolve(&mut schema, r#"{"a": 1, "b": 1}"#, 9).unwrap();
        evolve(&mut schema, r#"{"a": 1.5}"#, 9).unwrap();
        evolve(&mut schema, r#"{"b": 1.5}"#, 12).unwrap_err();
        assert_eq!(outline(&schema), "value:10(a:11(double) b:12(long))");
    }

    #[test]
    fn a_shape_that_is_refused_adds_nothing() {
        let mut schema = Schema::base();
        evolve(&mut schema, r#"{"id": 1, "a": {"b": 1}}"#, 9).unwrap();
        let before = schema.clone();
        let wide: Vec<_> = (0..MAX_FIELDS - 3).map(|number| format!(r#""f{number}": 1"#)).collect();
        let deep = format!(r#""d": {}1{}"#, "[".repeat(MAX_DEPTH), "]".repeat(MAX_DEPTH));
        for field in [r#""ID": 1"#, r#""a.b": 1"#, r#""": 1"#, r#""id": "s""#, &wide.join(","), &deep] {
            evolve(&mut schema, &format!(r#"{{"new": 1, {field}}}"#), 9).unwrap_err();
            assert_eq!(schema, before);
        }
        assert!(evolve(&mut schema, &format!("{{{}}}", wide.join(",")), 9).unwrap());
    }

    #[test]
    fn the_deepest_schema_is_read_back() {
        let mut schema = Schema::base();
        let json = format!("{}1{}", r#"{"a":"#.repeat(MAX_DEPTH), "}".repeat(MAX_DEPTH));
        evolve(&mut schema, &json, 9).unwrap();
        assert_eq!(serde_json::from_str::<Schema>(&serde_json::to_string(&schema).unwrap()).unwrap(), schema);
    }
}
