//! Functions that read Nomad's variables and services.

use std::rc::Rc;

use serde_json::Value as Json;

use super::call::{Call, CallResult, Function};
use super::json_fields::{each, int_of, map_of_texts, sorted_texts, text_of};
use super::time;
use crate::model::{Query, QueryKind, Time};
use crate::spec::template::format;
use crate::spec::template::value::{Map, Value};

pub const FUNCTIONS: &[Function] = &[
    ("nomadVar", 1..=1, |a| Ok(items(a.state.require(query(a, QueryKind::Variable)?)?))),
    ("nomadVarExists", 1..=1, |a| {
        Ok((!a.state.read(query(a, QueryKind::Variable)?)?.is_null()).into())
    }),
    ("nomadVarList", 0..=1, |a| {
        Ok(each(a.state.read(query(a, QueryKind::Variables)?)?).map(metadata).collect())
    }),
    ("nomadVarListSafe", 0..=1, |a| {
        Ok(each(a.state.require(query(a, QueryKind::Variables)?)?).map(metadata).collect())
    }),
    ("nomadService", 1..=3, instances),
    ("nomadServices", 0..=1, |a| {
        let listed = each(&a.state.read(Query::new(QueryKind::NomadServices, ""))?[0]["Services"]);
        let named = |it: &Json| {
            [("Name", text_of(&it["ServiceName"])), ("Tags", sorted_texts(&it["Tags"]))]
        };
        Ok(listed.map(|it| Value::new_struct("service", named(it))).collect())
    }),
];

/// The methods of a variable's items. The receiver is their only argument.
pub const ITEMS_METHODS: &[Function] = &[
    ("Keys", 0..=0, |a| listed(a, |key, _| key.into())),
    ("Values", 0..=0, |a| listed(a, |_, item| item)),
    ("Tuples", 0..=0, |a| {
        listed(a, |key, item| Value::new_struct("tuple", [("K", key.into()), ("V", item)]))
    }),
    ("Metadata", 0..=0, |a| Ok(a.map(0)?.owner.clone().unwrap_or(Value::Nil))),
    ("ItemsMap", 0..=0, |a| {
        a.state.spend(a.values[0].checked_size()?)?;
        Ok(Value::map(
            a.entries(0)?.into_iter().map(|(key, item)| (key, format::plain(&item).into())),
        ))
    }),
    ("Parent", 0..=0, |a| {
        a.state.spend(a.values[0].checked_size()?)?;
        let Some(Value::Struct(owner)) = &a.map(0)?.owner else { return Ok(Value::Nil) };
        let more = [("Items", a.values[0].clone()), ("Metadata", Value::Struct(owner.clone()))];
        Ok(Value::new_struct("variable", [&owner.fields[..], &more].concat()))
    }),
];

pub const STRUCT_METHODS: &[Function] = &[("String", 0..=0, |a| {
    a.state.spend(a.values[0].checked_size()?)?;
    Ok(format::plain(&a.values[0]).into())
})];

fn listed(a: &mut Call, pick: fn(String, Value) -> Value) -> CallResult {
    a.state.spend(a.values[0].checked_size()?)?;
    Ok(a.entries(0)?.into_iter().map(|(key, item)| pick(key, item)).collect())
}

/// Parses an argument of the form `path@namespace.region`.
fn query(a: &Call, subject: QueryKind) -> CallResult<Query> {
    let text = a.optional_text(0)?;
    let (path, scope) = text.split_once('@').unwrap_or((&text, ""));
    let path = path.trim().trim_matches('/');
    if path.is_empty() && subject == QueryKind::Variable {
        return Err("the path is empty".into());
    }
    Ok(Query::new(subject, path).with("namespace", scope.split('.').next().unwrap_or("")))
}

fn metadata(variable: &Json) -> Value {
    let timestamp =
        |name: &str| time::value(Time(variable[name].as_i64().unwrap_or(0)).to_timestamp());
    let fields = [
        ("Namespace", text_of(&variable["Namespace"])),
        ("Path", text_of(&variable["Path"])),
        ("CreateIndex", int_of(&variable["CreateIndex"])),
        ("ModifyIndex", int_of(&variable["ModifyIndex"])),
        ("CreateTime", timestamp("CreateTime")),
        ("ModifyTime", timestamp("ModifyTime")),
    ];
    Value::struct_with_text("variable", variable["Path"].as_str().unwrap_or(""), fields)
}

fn items(variable: &Json) -> Value {
    let item = |key: &str, value: &str| {
        Value::struct_with_text("item", value, [("Key", key.into()), ("Value", value.into())])
    };
    let items = variable["Items"].as_object().into_iter().flatten();
    let entries =
        items.map(|(key, value)| (key.clone(), item(key, value.as_str().unwrap_or("")))).collect();
    let (entries, owner) = (std::cell::RefCell::new(entries), Some(metadata(variable)));
    Value::Map(Rc::new(Map { entries, zero: item("", ""), owner }))
}

/// Implements `nomadService`. The last argument is `tag.name`. A count and a key may come before
/// it, to choose only some of the instances.
fn instances(a: &mut Call) -> CallResult {
    let choose = match a.values.len() {
        1 => String::new(),
        3 => format!("{}|{}", a.count(0)?, a.text(1)?),
        _ => return Err("it takes a name, or a count, a key and a name".into()),
    };
    let text = a.text(a.values.len() - 1)?;
    let text = text.split('@').next().unwrap_or("");
    let (tag, name) = text.rsplit_once('.').map_or((None, text), |(tag, name)| (Some(tag), name));
    let found = a.state.read(Query::new(QueryKind::NomadService, name).with("choose", &choose))?;
    let instance = |it: &Json| {
        let fields = [
            ("ID", text_of(&it["ID"])),
            ("Name", text_of(&it["ServiceName"])),
            ("Node", text_of(&it["NodeID"])),
            ("Address", text_of(&it["Address"])),
            ("Port", int_of(&it["Port"])),
            ("Datacenter", text_of(&it["Datacenter"])),
            ("Tags", sorted_texts(&it["Tags"])),
            ("JobID", text_of(&it["JobID"])),
            ("AllocID", text_of(&it["AllocID"])),
            ("Meta", map_of_texts(&it["Meta"])),
        ];
        Value::new_struct("service", fields)
    };
    Ok(each(found)
        .filter(|it| tag.is_none_or(|tag| each(&it["Tags"]).any(|own| own == tag)))
        .map(instance)
        .collect())
}
