//! Sprig's common functions on lists, dictionaries, numbers and defaults.

use super::call::{Call, CallResult, Function, UNLIMITED};
use super::{builtin, data};
use crate::spec::template::value::Value;
use crate::spec::template::{format, lex};

pub const FUNCTIONS: &[Function] = &[
    ("sprig_default", 1..=2, |a| {
        Ok(a.values.iter().skip(1).find(|it| it.is_true()).unwrap_or(&a.values[0]).clone())
    }),
    ("sprig_empty", 1..=1, |a| Ok((!a.values[0].is_true()).into())),
    ("sprig_coalesce", 0..=UNLIMITED, |a| Ok(or_nil(a.values.iter().find(|it| it.is_true())))),
    ("sprig_all", 0..=UNLIMITED, |a| Ok(a.values.iter().all(Value::is_true).into())),
    ("sprig_any", 0..=UNLIMITED, |a| Ok(a.values.iter().any(Value::is_true).into())),
    ("sprig_ternary", 3..=3, |a| Ok(a.values[usize::from(!a.values[2].is_true())].clone())),
    ("sprig_fail", 1..=1, |a| Err(a.text(0)?)),
    ("sprig_toJson", 1..=1, |a| data::json(a, false, true)),
    ("sprig_toPrettyJson", 1..=1, |a| data::json(a, true, true)),
    ("sprig_toRawJson", 1..=1, |a| data::json(a, false, false)),
    ("sprig_fromJson", 1..=1, |a| Ok(data::parse_json(a.bytes(0)?).unwrap_or(Value::Nil))),
    ("sprig_mustFromJson", 1..=1, |a| data::parse_json(a.bytes(0)?)),
    ("sprig_list", 0..=UNLIMITED, |a| Ok(Value::from_iter(a.values.clone()))),
    ("sprig_first", 1..=1, |a| Ok(or_nil(a.list(0)?.first()))),
    ("sprig_last", 1..=1, |a| Ok(or_nil(a.list(0)?.last()))),
    ("sprig_rest", 1..=1, |a| Ok(a.list(0)?.iter().skip(1).cloned().collect())),
    ("sprig_initial", 1..=1, |a| Ok(a.list(0)?.iter().rev().skip(1).rev().cloned().collect())),
    ("sprig_append", 2..=2, |a| Ok(a.list(0)?.iter().chain([a.last()]).cloned().collect())),
    ("sprig_prepend", 2..=2, |a| Ok([a.last()].into_iter().chain(a.list(0)?).cloned().collect())),
    ("sprig_concat", 0..=UNLIMITED, |a| {
        let lists = (0..a.values.len()).map(|at| a.list(at)).collect::<CallResult<Vec<_>>>()?;
        Ok(Value::from_iter(lists.concat()))
    }),
    ("sprig_reverse", 1..=1, |a| Ok(a.list(0)?.iter().rev().cloned().collect())),
    ("sprig_compact", 1..=1, |a| {
        Ok(a.list(0)?.iter().filter(|it| it.is_true()).cloned().collect())
    }),
    ("sprig_uniq", 1..=1, |a| {
        a.state.spend(a.list(0)?.len().saturating_mul(a.values[0].checked_size()? / 8))?;
        let items = a.list(0)?;
        Ok((0..items.len())
            .filter(|&at| !items[..at].contains(&items[at]))
            .map(|at| items[at].clone())
            .collect())
    }),
    ("sprig_without", 1..=UNLIMITED, |a| {
        a.state.spend(a.values.len().saturating_mul(a.values[0].checked_size()? / 8))?;
        Ok(a.list(0)?.iter().filter(|it| !a.values[1..].contains(it)).cloned().collect())
    }),
    ("sprig_has", 2..=2, |a| Ok(a.list(1)?.contains(&a.values[0]).into())),
    ("sprig_slice", 1..=3, builtin::slice),
    ("sprig_until", 1..=1, |a| data::numbers(0, a.int(0)?, a.int(0)?.signum())),
    ("sprig_untilStep", 3..=3, |a| data::numbers(a.int(0)?, a.int(1)?, a.int(2)?)),
    ("sprig_dict", 0..=UNLIMITED, |a| {
        let entry = |pair: &[Value]| {
            (format::plain_text(&pair[0]), pair.get(1).cloned().unwrap_or("".into()))
        };
        Ok(Value::map(a.values.chunks(2).map(entry)))
    }),
    ("sprig_get", 2..=2, |a| {
        Ok(a.map(0)?.entries.borrow().get(&a.text(1)?).cloned().unwrap_or("".into()))
    }),
    ("sprig_hasKey", 2..=2, |a| Ok(a.map(0)?.entries.borrow().contains_key(&a.text(1)?).into())),
    ("sprig_set", 3..=3, |a| {
        a.state.set(&a.map(0)?, a.text(1)?, a.values[2].clone())?;
        Ok(a.values[0].clone())
    }),
    ("sprig_unset", 2..=2, |a| {
        a.map(0)?.entries.borrow_mut().remove(&a.text(1)?);
        Ok(a.values[0].clone())
    }),
    ("sprig_keys", 1..=UNLIMITED, |a| {
        let maps = (0..a.values.len()).map(|at| a.entries(at)).collect::<CallResult<Vec<_>>>()?;
        Ok(maps.into_iter().flat_map(|it| it.into_keys()).collect())
    }),
    ("sprig_values", 1..=1, |a| Ok(a.entries(0)?.into_values().collect())),
    ("sprig_pick", 1..=UNLIMITED, |a| select(a, true)),
    ("sprig_omit", 1..=UNLIMITED, |a| select(a, false)),
    ("sprig_pluck", 1..=UNLIMITED, |a| {
        let found = (1..a.values.len()).map(|at| Ok(a.entries(at)?.remove(&a.text(0)?)));
        found.filter_map(Result::transpose).collect::<CallResult<Value>>()
    }),
    ("sprig_dig", 3..=UNLIMITED, |a| {
        let (keys, mut found) = (a.values.len() - 2, Some(a.last().clone()));
        for at in 0..keys {
            let Some(Value::Map(map)) = found else { return Ok(a.values[keys].clone()) };
            found = map.entries.borrow().get(&a.text(at)?).cloned();
        }
        Ok(found.unwrap_or_else(|| a.values[keys].clone()))
    }),
    ("sprig_merge", 1..=UNLIMITED, |a| data::merge(a, false)),
    ("sprig_mergeOverwrite", 1..=UNLIMITED, |a| data::merge(a, true)),
    ("sprig_atoi", 1..=1, |a| Ok(Value::Int(a.text(0)?.parse().unwrap_or(0)))),
    ("sprig_int", 1..=1, |a| Ok(whole(a.last()).into())),
    ("sprig_int64", 1..=1, |a| Ok(whole(a.last()).into())),
    ("sprig_float64", 1..=1, |a| Ok(Value::Float(real(a.last())))),
    ("sprig_add1", 1..=1, |a| Ok(whole(a.last()).wrapping_add(1).into())),
    ("sprig_add", 1..=UNLIMITED, |a| fold(a, |x, y| Some(x.wrapping_add(y)))),
    ("sprig_sub", 2..=2, |a| fold(a, |x, y| Some(x.wrapping_sub(y)))),
    ("sprig_mul", 1..=UNLIMITED, |a| fold(a, |x, y| Some(x.wrapping_mul(y)))),
    ("sprig_div", 2..=2, |a| fold(a, i64::checked_div)),
    ("sprig_mod", 2..=2, |a| fold(a, i64::checked_rem)),
    ("sprig_max", 1..=UNLIMITED, |a| fold(a, |x, y| Some(x.max(y)))),
    ("sprig_min", 1..=UNLIMITED, |a| fold(a, |x, y| Some(x.min(y)))),
    ("sprig_floor", 1..=1, |a| Ok(Value::Float(real(a.last()).floor()))),
    ("sprig_ceil", 1..=1, |a| Ok(Value::Float(real(a.last()).ceil()))),
    ("sprig_round", 2..=2, |a| {
        let scale = 10f64.powf(a.int(1)? as f64);
        Ok(Value::Float((real(&a.values[0]) * scale).round() / scale))
    }),
];

fn or_nil(value: Option<&Value>) -> Value {
    value.cloned().unwrap_or(Value::Nil)
}

fn select(a: &Call, is_kept: bool) -> CallResult {
    let named = std::collections::BTreeSet::from_iter(a.texts_from(1)?);
    Ok(Value::map(a.entries(0)?.into_iter().filter(|(key, _)| named.contains(key) == is_kept)))
}

/// Converts to an integer. As in Sprig, a value that is not a number becomes 0.
fn whole(value: &Value) -> i64 {
    match value {
        Value::Int(number) => *number,
        Value::Float(number) => *number as i64,
        Value::Bool(flag) => (*flag).into(),
        other => other.as_text().and_then(|it| lex::parse_int(&it)).unwrap_or(0),
    }
}

fn real(value: &Value) -> f64 {
    match (value, value.as_text()) {
        (Value::Float(number), _) => *number,
        (_, Some(text)) => text.parse().unwrap_or(0.0),
        _ => whole(value) as f64,
    }
}

fn fold(a: &Call, step: fn(i64, i64) -> Option<i64>) -> CallResult {
    let result = a.values[1..].iter().map(whole).try_fold(whole(&a.values[0]), step);
    result.map(Value::Int).ok_or("it divides by zero".into())
}
