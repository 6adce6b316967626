//! The rows of a Parquet file, as JSON records.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use parquet::basic::{Compression, ConvertedType};
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};
use parquet::schema::types::Type;
use serde_json::{Map, Value};

use super::JsonRecord;
use super::prompts::{TEMPLATE_ARGUMENTS, TOOLS};
use crate::{Error, ErrorKind, Result};

/// Whether the file starts as Parquet does. A pipe never counts, since the format is read from its end.
pub(super) fn is_parquet(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"PAR1"
}

/// Each row, numbered from 1.
pub(super) fn read(path: &Path) -> Result<Vec<JsonRecord>> {
    let file = File::open(path)?;
    // The crate asserts much of what a damaged page can break.
    let rows = std::panic::catch_unwind(|| rows(file));
    let rows = rows.unwrap_or_else(|_| Err(unreadable("its contents contradict its schema")))?;
    Ok(rows.into_iter().zip(1..).map(|(fields, line)| JsonRecord::new(line, fields)).collect())
}

fn rows(file: File) -> Result<Vec<Map<String, Value>>> {
    let reader = SerializedFileReader::new(file).map_err(from_parquet)?;
    for column in reader.metadata().row_groups().iter().flat_map(|group| group.columns()) {
        use Compression::{GZIP, SNAPPY, UNCOMPRESSED, ZSTD};
        if !matches!(column.compression(), UNCOMPRESSED | SNAPPY | GZIP(_) | ZSTD(_)) {
            let codec = column.compression().to_string();
            let codec = codec.split('(').next().unwrap_or_default().to_lowercase();
            let message =
                format!("it is compressed with {codec}; write it with snappy, zstd or gzip");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    let schema = reader.metadata().file_metadata().schema();
    let rows = reader.get_row_iter(None).map_err(from_parquet)?;
    let record = |row: Row| {
        let columns = row.get_column_iter().enumerate().map(|(at, (name, field))| {
            let is_shown = [TOOLS, TEMPLATE_ARGUMENTS].contains(&name.as_str());
            Ok((name.clone(), value(field, child(Some(schema), at), is_shown)?))
        });
        columns.collect()
    };
    rows.map(|row| record(row.map_err(from_parquet)?)).collect()
}

/// A column has one shape for all its rows, so each message or tool gets the keys of every other,
/// as nulls. A chat template would print them, or take `tool_calls` for given, so they are dropped
/// from whatever `is_shown` to one. Null content is a message's own.
fn object(row: &Row, schema: Option<&Type>, is_shown: bool) -> Result<Map<String, Value>> {
    let has = |key: &str| row.get_column_iter().any(|(name, _)| name == key);
    let is_message = has("role") && has("content");
    let is_shown = is_shown || is_message;
    let mut fields = Map::new();
    for (at, (name, field)) in row.get_column_iter().enumerate() {
        if !is_shown || *field != Field::Null || is_message && name == "content" {
            fields.insert(name.clone(), value(field, child(schema, at), is_shown)?);
        }
    }
    Ok(fields)
}

/// `schema` tells text from the JSON in which `datasets` stores objects of differing shapes.
fn value(field: &Field, schema: Option<&Type>, is_shown: bool) -> Result<Value> {
    let is_json =
        schema.is_some_and(|it| it.get_basic_info().converted_type() == ConvertedType::JSON);
    Ok(match field {
        Field::Str(text) if is_json => serde_json::from_str(text).map_err(unreadable)?,
        Field::Group(row) => object(row, schema, is_shown)?.into(),
        Field::ListInternal(list) => {
            let element = child(child(schema, 0), 0);
            list.elements().iter().map(|it| value(it, element, is_shown)).collect::<Result<_>>()?
        }
        // The crate writes a whole one as `15.`
        Field::Decimal(_) => field.to_string().trim_end_matches('.').into(),
        // Widened as it is, 0.1 would become 0.10000000149011612.
        Field::Float(number) => number.to_string().parse::<f64>().ok().into(),
        // Some writers do not mark text as such. Other bytes become Base64.
        Field::Bytes(bytes) => bytes.as_utf8().map_or_else(|_| field.to_json_value(), Value::from),
        other => other.to_json_value(),
    })
}

fn child(schema: Option<&Type>, at: usize) -> Option<&Type> {
    Some(schema.filter(|it| it.is_group())?.get_fields().get(at)?)
}

fn from_parquet(error: ParquetError) -> Error {
    unreadable(error.to_string().trim_start_matches("Parquet error: "))
}

fn unreadable(cause: impl ToString) -> Error {
    let message = format!("this Parquet file is damaged or cut short: {:.200}", cause.to_string());
    Error::new(ErrorKind::Corrupt, message)
}
