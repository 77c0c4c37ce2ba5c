//! The methods of consul-template's `scratch`, which stores values during one rendering.

use std::rc::Rc;

use super::call::{Call, CallResult, Function};
use crate::spec::template::value::{Map, NODE_BYTES, Value};

pub const KIND: &str = "scratchpad";

pub const METHODS: &[Function] = &[
    ("Key", 1..=1, |a| key(a, 0).map(|key| a.state.scratch.contains_key(&key).into())),
    ("Get", 1..=1, |a| {
        key(a, 0).map(|key| a.state.scratch.get(&key).cloned().unwrap_or(Value::Nil))
    }),
    ("Set", 2..=2, |a| set(a, true)),
    ("SetX", 2..=2, |a| set(a, false)),
    ("MapSet", 3..=3, |a| set_in_map(a, true)),
    ("MapSetX", 3..=3, |a| set_in_map(a, false)),
    ("MapValues", 1..=1, |a| {
        if !a.state.scratch.contains_key(&a.text(0)?) {
            return Ok(Value::List([].into()));
        }
        let values: Vec<_> = named_map(a)?.entries.borrow().values().cloned().collect();
        let values = Value::from_iter(values);
        a.state.spend(values.checked_size()?).and(Ok(values))
    }),
];

fn key(a: &mut Call, at: usize) -> CallResult<String> {
    a.state.spend(NODE_BYTES + a.bytes(at)?.len())?;
    a.text(at)
}

fn set(a: &mut Call, replaces: bool) -> CallResult {
    let key = key(a, 0)?;
    if replaces || !a.state.scratch.contains_key(&key) {
        a.state.scratch.insert(key, a.values[1].clone());
    }
    Ok("".into())
}

fn named_map(a: &mut Call) -> CallResult<Rc<Map>> {
    let key = key(a, 0)?;
    match a.state.scratch.entry(key).or_insert_with(|| Value::map([])) {
        Value::Map(map) => Ok(map.clone()),
        other => Err(format!("that key holds a {}, not a map", other.kind())),
    }
}

fn set_in_map(a: &mut Call, replaces: bool) -> CallResult {
    let (map, key) = (named_map(a)?, key(a, 1)?);
    if replaces || !map.entries.borrow().contains_key(&key) {
        a.state.set(&map, key, a.values[2].clone())?;
    }
    Ok("".into())
}
