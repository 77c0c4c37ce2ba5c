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

pub use state::RenderState;

use super::value::Value;
use call::{Call, CallResult, Function, UNLIMITED};

/// The executor implements these itself.
const SPECIAL_FORMS: [&str; 3] = ["and", "or", "executeTemplate"];
/// These functions read only the top level of their arguments, so they are not charged for the
/// arguments' size.
const SHALLOW: [&str; 6] = ["index", "len", "not", "sprig_get", "sprig_hasKey", "sprig_set"];

static BY_NAME: LazyLock<BTreeMap<&str, &Function>> = LazyLock::new(|| {
    let tables = [
        builtin::FUNCTIONS,
        consul::FUNCTIONS,
        data::FUNCTIONS,
        nomad::FUNCTIONS,
        sprig_data::FUNCTIONS,
        sprig_text::FUNCTIONS,
        text::FUNCTIONS,
        time::FUNCTIONS,
        vault::FUNCTIONS,
    ];
    tables.into_iter().flatten().map(|function| (function.0, function)).collect()
});

pub fn is_supported(name: &str) -> bool {
    SPECIAL_FORMS.contains(&name) || BY_NAME.contains_key(name)
}

#[cfg(test)]
pub fn signatures() -> Vec<(&'static str, std::ops::RangeInclusive<usize>)> {
    BY_NAME.values().map(|(name, arity, _)| (*name, arity.clone())).collect()
}

pub fn is_consul_function(name: &str) -> bool {
    consul::FUNCTIONS.iter().any(|function| function.0 == name)
}

pub fn call(state: &mut RenderState, name: &str, values: Vec<Value>) -> CallResult {
    let function =
        BY_NAME.get(name).ok_or_else(|| format!("the embedded agent has no function `{name}`"))?;
    let is_shallow = SHALLOW.contains(&name);
    if !is_shallow {
        state.spend(Value::from_iter(values.clone()).checked_size()?)?;
    }
    let value = apply(state, function, values)?;
    if !is_shallow {
        state.spend(value.checked_size()?)?;
    }
    Ok(value)
}

fn apply(
    state: &mut RenderState,
    (name, arity, work): &Function,
    values: Vec<Value>,
) -> CallResult {
    if !arity.contains(&values.len()) {
        let wanted = match (*arity.start(), *arity.end()) {
            (least, UNLIMITED) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        return Err(format!("{name}: it has {} arguments, and takes {wanted}", values.len()));
    }
    work(&mut Call { state, values }).map_err(|why| format!("{name}: {why}"))
}

/// Evaluates `.name`, which is a method, a field or a map's entry.
pub fn member(
    state: &mut RenderState,
    receiver: &Value,
    name: &str,
    mut values: Vec<Value>,
) -> CallResult {
    let methods = match receiver {
        Value::Map(map) if map.owner.is_some() => nomad::ITEMS_METHODS,
        Value::Struct(object) if object.kind == scratch::KIND => scratch::METHODS,
        Value::Struct(object) if object.kind == time::KIND => time::METHODS,
        Value::Struct(_) => nomad::STRUCT_METHODS,
        _ => &[],
    };
    if let Some(method) = methods.iter().find(|method| method.0 == name) {
        // The receiver goes last, so that the arguments keep their numbers in messages.
        values.push(receiver.clone());
        let arity = method.1.start() + 1..=method.1.end() + 1;
        return apply(state, &(method.0, arity, method.2), values);
    }
    if !values.is_empty() {
        return Err(format!("`.{name}` is not a method, and takes no arguments"));
    }
    match receiver {
        Value::Map(map) => match map.entries.borrow().get(name) {
            Some(value) => Ok(value.clone()),
            None if state.inputs.error_on_missing_key => Err(format!("there is no key `{name}`")),
            None => Ok(map.zero.clone()),
        },
        _ => receiver
            .field(name)
            .cloned()
            .ok_or_else(|| format!("a {} has no `.{name}`", receiver.kind())),
    }
}
