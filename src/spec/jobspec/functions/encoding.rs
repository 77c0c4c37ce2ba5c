//! Functions that encode and decode Base64, CSV, JSON, URLs and YAML.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::args::Args;
use super::error::{CallResult, check_size};
use super::function::{Function, function};
use super::json_encode::to_json;
use super::{yaml_decode, yaml_encode};
use crate::spec::jobspec::SourceFile;
use crate::spec::jobspec::syntax::{Expr, ExprKind, JsonStrings, parse_json};
use crate::spec::jobspec::value::Value;

const QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub const FUNCTIONS: &[Function] = &[
    function("base64decode", 1..=1, |args| {
        let text = String::from_utf8(from_base64(&args.text(0)?)?);
        Ok(text.map_err(|_| "the decoded bytes are not UTF-8")?.into())
    }),
    function("base64encode", 1..=1, |args| Ok(STANDARD.encode(&*args.text(0)?).into())),
    function("csvdecode", 1..=1, csvdecode),
    function("jsondecode", 1..=1, jsondecode),
    function("jsonencode", 1..=1, |args| Ok(to_json(&args.values[0]).into())),
    function("urlencode", 1..=1, |args| {
        Ok(utf8_percent_encode(&args.text(0)?, QUERY).to_string().replace("%20", "+").into())
    }),
    function("yamldecode", 1..=1, |args| yaml_decode::decode(&args.text(0)?)),
    function("yamlencode", 1..=1, |args| {
        check_size(args.values[0].bytes().saturating_mul(args.values[0].depth()) / 8)?;
        Ok(yaml_encode::encode(&args.values[0]).into())
    }),
];

pub fn from_base64(text: &str) -> CallResult<Vec<u8>> {
    Ok(STANDARD.decode(text.replace(['\r', '\n'], "")).map_err(|_| "the text is not base64")?)
}

fn jsondecode(args: &Args) -> CallResult {
    fn value(expr: &Expr) -> Result<Value, String> {
        Ok(match &expr.kind {
            ExprKind::Literal(value) => value.clone(),
            ExprKind::Tuple(items) => {
                Value::tuple(items.iter().map(value).collect::<Result<Vec<_>, _>>()?)
            }
            ExprKind::Object(entries) => {
                let entries = entries.iter().map(|(k, v)| Ok((value(k)?.to_text()?, value(v)?)));
                Value::object(entries.collect::<Result<Vec<_>, String>>()?)
            }
            _ => Value::Null,
        })
    }
    let text = args.text(0)?;
    check_size(text.matches(',').count() * Value::Null.bytes())?;
    let parsed = parse_json(&SourceFile::new("", &*text), JsonStrings::Plain);
    Ok(value(&parsed.map_err(|error| error.message)?)?)
}

fn csvdecode(args: &Args) -> CallResult {
    let text = args.text(0)?;
    check_size(text.matches([',', '\n']).count() * Value::Null.bytes())?;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers().map_err(|error| error.to_string())?;
    let names: Vec<std::sync::Arc<str>> = header.iter().map(Into::into).collect();
    if names.is_empty() || names.iter().collect::<BTreeSet<_>>().len() < names.len() {
        return Err("the first line must name each column once".into());
    }
    let rows = reader.records().map(|record| {
        let record = record.map_err(|error| error.to_string())?;
        Ok(Value::object(names.iter().cloned().zip(record.iter().map(Value::from))))
    });
    Ok(Value::list(rows.collect::<Result<Vec<_>, String>>()?))
}
