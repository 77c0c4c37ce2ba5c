//! Rules for a task's `config`, which Nomad checks only once the task is on a node.

use serde_json::{Map, Value};

use super::checker::{Checker, is_interpolated};
use super::{injected, network};
use crate::model::{Nanos, Task, TaskGroup};
use crate::spec::jobspec::diagnostic::either_of;
use crate::spec::jobspec::driver_settings::{self, DRIVERS, Kind, Setting};
use crate::spec::jobspec::{SpecPath, did_you_mean};

/// Real drivers whose names would otherwise be taken for misspellings of the known ones.
const OTHER_DRIVERS: [&str; 2] = ["exec2", "execd"];

pub fn check(c: &mut Checker, group: &TaskGroup, task: &Task, at: &SpecPath) {
    c.present(&task.driver, at, "driver");
    let Some(driver) = driver_settings::driver(&task.driver) else {
        let suggestion = did_you_mean(&task.driver, DRIVERS.iter().map(|driver| driver.name));
        if suggestion.is_some() && !OTHER_DRIVERS.contains(&task.driver.as_str()) {
            c.as_warnings(|c| {
                c.report(
                    at.attr("driver"),
                    format_args!("unknown driver `{}`", task.driver),
                    suggestion,
                )
            });
        }
        return;
    };
    let at = &at.attr("config");
    let is_set = task.config.get(driver.required).is_some_and(|it| !it.is_null() && it != "");
    c.require(
        is_set,
        at,
        driver.required,
        format_args!("is required in the `config` of a {} task", driver.name),
    );
    block(c, &task.config, driver.settings, driver.name, at);
    ports(c, group, task, at);
    for (name, value) in task.config.iter() {
        for text in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            network::port_variables(c, text.as_str().unwrap_or_default(), group, || at.attr(name));
        }
    }
}

fn ports(c: &mut Checker, group: &TaskGroup, task: &Task, at: &SpecPath) {
    let known = || network::labels(group, Some(task)).into_iter();
    let listed = task.config.get("ports").and_then(Value::as_array).into_iter().flatten();
    let labels = listed
        .filter(|it| is_scalar(it))
        .map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
    for label in labels.filter(|label| !is_interpolated(label)).take(1_000) {
        if !injected::has_name(group, &label) {
            c.declared(&label, known(), at.attr("ports"), "port");
        }
    }
    let mapped =
        task.config.get("port_map").and_then(objects).into_iter().flatten().flat_map(Map::keys);
    for label in mapped.take(1_000) {
        c.as_warnings(|c| c.declared(label, known(), at.attr("port_map").attr(label), "port"));
    }
}

fn block(
    c: &mut Checker,
    values: &Map<String, Value>,
    settings: &[Setting],
    owner: &str,
    at: &SpecPath,
) {
    let known = || settings.iter().filter(|it| it.is_in_nomad());
    for (name, value) in values {
        match known().find(|known| known.name == name) {
            Some(_) if value.is_null() => {}
            Some(known) => setting(c, name, value, &known.kind, at),
            None => {
                let suggestion =
                    did_you_mean(name, known().map(|known| known.name)).or_else(|| {
                        let is_tasks = matches!(
                            &**name,
                            "env" | "user" | "resources" | "template" | "volume_mount"
                        );
                        is_tasks.then(|| "this belongs in the task, outside `config`".into())
                    });
                c.report(
                    at.attr(name).name_only(),
                    format_args!("unknown {owner} setting `{name}`"),
                    suggestion,
                );
            }
        }
    }
}

fn setting(c: &mut Checker, name: &str, value: &Value, kind: &Kind, at: &SpecPath) {
    // A driver converts text to the type that it needs, after filling in run-time names.
    let text_is = |test: &dyn Fn(&str) -> bool| {
        value.as_str().is_some_and(|it| is_interpolated(it) || test(it))
    };
    let is_list = || {
        value.as_array().is_some_and(|items| items.iter().all(|it| is_scalar(it) || it.is_null()))
    };
    let are_pairs = || {
        objects(value).is_some_and(|all| {
            all.iter().flat_map(|it| it.values()).all(|it| is_scalar(it) || it.is_null())
        })
    };
    let mut expect = |holds, what: &str| c.require(holds, at, name, format_args!("must be {what}"));
    match kind {
        Kind::Text => expect(is_scalar(value), "a string"),
        Kind::Number => expect(
            value.is_number() || text_is(&|it| it.parse::<f64>().is_ok()),
            "a number without a unit",
        ),
        Kind::Flag => expect(
            value.is_boolean() || text_is(&|it| matches!(it, "true" | "false" | "1" | "0")),
            "true or false",
        ),
        Kind::Duration => {
            expect(text_is(&|it| it.parse::<Nanos>().is_ok()), "a duration, such as \"5m\"")
        }
        Kind::Choice(words) => {
            expect(text_is(&|it| it.is_empty() || words.contains(&it)), &either_of(words))
        }
        Kind::Texts => expect(is_list(), "a list of strings"),
        Kind::TextOrTexts => expect(is_scalar(value) || is_list(), "a string or a list of strings"),
        Kind::PairLists if value.is_object() => {
            expect(false, "a list of maps unless it is written out in place: put [ ] around it");
        }
        Kind::Pairs | Kind::PairLists => {
            expect(are_pairs(), "a map of names to strings or numbers")
        }
        Kind::Block(settings) | Kind::Blocks(settings) => {
            let blocks = objects(value);
            expect(blocks.is_some(), "a block");
            let blocks = blocks.unwrap_or_default();
            expect(blocks.len() <= 1 || matches!(kind, Kind::Blocks(_)), "given only once");
            for (index, values) in blocks.into_iter().enumerate() {
                block(c, values, settings, name, &at.nth(name, index));
            }
        }
    }
}

fn is_scalar(value: &Value) -> bool {
    value.is_string() || value.is_number() || value.is_boolean()
}

/// Returns the value as a list of objects, whether it is one object or a list of them.
fn objects(value: &Value) -> Option<Vec<&Map<String, Value>>> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .map(Value::as_object)
        .collect()
}
