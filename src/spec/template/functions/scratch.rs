//! The scratchpad's methods.

use std::rc::Rc;

use super::call::{Answer, Call, Function};
use crate::spec::template::value::{Map, NODE_BYTES, Value};

pub const KIND: &str = "scratchpad";

pub const METHODS: &[Function] = &[
    ("Key", 1..=1, |a| key(a, 0).map(|key| a.scope.scratch.contains_key(&key).into())),
    ("Get", 1..=1, |a| {
        key(a, 0).map(|key| a.scope.scratch.get(&key).cloned().unwrap_or(Value::Nil))
    }),
    ("Set", 2..=2, |a| set(a, true)),
    ("SetX", 2..=2, |a| set(a, false)),
    ("MapSet", 3..=3, |a| set_in_map(a, true)),
    ("MapSetX", 3..=3, |a| set_in_map(a, false)),
    ("MapValues", 1..=1, |a| {
        if !a.scope.scratch.contains_key(&a.text(0)?) {
            return Ok(Value::List([].into()));
        }
        let values: Vec<_> = named_map(a)?.entries.borrow().values().cloned().collect();
        let values = Value::from_iter(values);
        a.scope.spend(values.weigh()?).and(Ok(values))
    }),
];

fn key(a: &mut Call, at: usize) -> Answer<String> {
    a.scope.spend(NODE_BYTES + a.bytes(at)?.len())?;
    a.text(at)
}

fn set(a: &mut Call, replaces: bool) -> Answer {
    let key = key(a, 0)?;
    if replaces || !a.scope.scratch.contains_key(&key) {
        a.scope.scratch.insert(key, a.values[1].clone());
    }
    Ok("".into())
}

fn named_map(a: &mut Call) -> Answer<Rc<Map>> {
    let key = key(a, 0)?;
    match a.scope.scratch.entry(key).or_insert_with(|| Value::map([])) {
        Value::Map(map) => Ok(map.clone()),
        other => Err(format!("that key holds a {}, not a map", other.kind())),
    }
}

fn set_in_map(a: &mut Call, replaces: bool) -> Answer {
    let (map, key) = (named_map(a)?, key(a, 1)?);
    if replaces || !map.entries.borrow().contains_key(&key) {
        a.scope.set(&map, key, a.values[2].clone())?;
    }
    Ok("".into())
}
