//! The functions that a template can call, and the fields and methods of what they return.

mod builtin;
mod call;
mod consul;
mod data;
mod json_fields;
mod nomad;
mod scratch;
mod sockaddr;
mod sprig_data;
mod sprig_text;
mod state;
mod text;
mod time;
mod vault;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use state::Scope;

use super::value::Value;
use call::{ANY, Answer, Call, Function};

/// The executor has these itself.
const SPECIAL_FORMS: [&str; 3] = ["and", "or", "executeTemplate"];
/// These look at no more than the top of their arguments, so a large one costs them nothing.
const SHALLOW: [&str; 6] = ["index", "len", "not", "sprig_get", "sprig_hasKey", "sprig_set"];

static BY_NAME: LazyLock<BTreeMap<&str, &Function>> = LazyLock::new(|| {
    let tables = [
        builtin::ALL,
        consul::ALL,
        data::ALL,
        nomad::ALL,
        sprig_data::ALL,
        sprig_text::ALL,
        text::ALL,
        time::ALL,
        vault::ALL,
    ];
    tables.into_iter().flatten().map(|function| (function.0, function)).collect()
});

pub fn is_offered(name: &str) -> bool {
    SPECIAL_FORMS.contains(&name) || BY_NAME.contains_key(name)
}

#[cfg(test)]
pub fn signatures() -> Vec<(&'static str, std::ops::RangeInclusive<usize>)> {
    BY_NAME.values().map(|(name, arity, _)| (*name, arity.clone())).collect()
}

pub fn is_consuls(name: &str) -> bool {
    consul::ALL.iter().any(|function| function.0 == name)
}

pub fn call(scope: &mut Scope, name: &str, values: Vec<Value>) -> Answer {
    let function =
        BY_NAME.get(name).ok_or_else(|| format!("the embedded agent has no function `{name}`"))?;
    let is_shallow = SHALLOW.contains(&name);
    if !is_shallow {
        scope.spend(Value::from_iter(values.clone()).weigh()?)?;
    }
    let value = apply(scope, function, values)?;
    if !is_shallow {
        scope.spend(value.weigh()?)?;
    }
    Ok(value)
}

fn apply(scope: &mut Scope, (name, arity, work): &Function, values: Vec<Value>) -> Answer {
    if !arity.contains(&values.len()) {
        let wanted = match (*arity.start(), *arity.end()) {
            (least, ANY) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        return Err(format!("{name}: it has {} arguments, and takes {wanted}", values.len()));
    }
    work(&mut Call { scope, values }).map_err(|why| format!("{name}: {why}"))
}

/// A method, a field or a map's entry.
pub fn member(scope: &mut Scope, receiver: &Value, name: &str, mut values: Vec<Value>) -> Answer {
    let methods = match receiver {
        Value::Map(map) if map.owner.is_some() => nomad::ITEMS_METHODS,
        Value::Record(record) if record.kind == scratch::KIND => scratch::METHODS,
        Value::Record(record) if record.kind == time::KIND => time::METHODS,
        Value::Record(_) => nomad::RECORD_METHODS,
        _ => &[],
    };
    if let Some(method) = methods.iter().find(|method| method.0 == name) {
        // Last, so that the arguments keep their numbers.
        values.push(receiver.clone());
        let arity = method.1.start() + 1..=method.1.end() + 1;
        return apply(scope, &(method.0, arity, method.2), values);
    }
    if !values.is_empty() {
        return Err(format!("`.{name}` is not a method, and takes no arguments"));
    }
    match receiver {
        Value::Map(map) => match map.entries.borrow().get(name) {
            Some(value) => Ok(value.clone()),
            None if scope.inputs.error_on_missing_key => Err(format!("there is no key `{name}`")),
            None => Ok(map.zero.clone()),
        },
        _ => receiver
            .field(name)
            .cloned()
            .ok_or_else(|| format!("a {} has no `.{name}`", receiver.kind())),
    }
}
