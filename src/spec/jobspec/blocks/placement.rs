//! Reads `constraint`, `affinity` and `spread`.

use crate::model::{Affinity, Constraint, Spread, SpreadTarget};
use crate::spec::jobspec::Reader;

pub fn constraint(b: &mut Reader) -> Constraint {
    let mut it = comparison(b, &["version", "semver", "regexp", "set_contains"]);
    for operator in ["is_set", "is_not_set", "set_contains_all", "set_contains_any"] {
        if b.get::<Option<String>>(operator).is_some() {
            let message = format!("`{operator}` is ignored as a setting, as Nomad ignores it");
            let warning = b.evaluator.warning(b.span_of(operator), message);
            b.report(warning.help(format!("write operator = \"{operator}\"")));
        }
    }
    if let Some(distinct) = b.get::<Option<bool>>("distinct_hosts") {
        (it.operand, it.r_target) = ("distinct_hosts".into(), distinct.to_string());
    }
    if let Some(property) = b.get::<Option<String>>("distinct_property").filter(|it| !it.is_empty())
    {
        (it.operand, it.l_target) = ("distinct_property".into(), property);
    }
    it
}

pub fn affinity(b: &mut Reader) -> Affinity {
    let shorthands =
        ["version", "semver", "regexp", "set_contains_any", "set_contains_all", "set_contains"];
    let Constraint { l_target, r_target, operand } = comparison(b, &shorthands);
    Affinity { l_target, r_target, operand, weight: b.get("weight") }
}

pub fn spread(b: &mut Reader) -> Spread {
    Spread {
        attribute: b.get("attribute"),
        weight: b.get("weight"),
        spread_target: b
            .labelled("target", |b| SpreadTarget { value: b.label(), percent: b.get("percent") }),
    }
}

/// Reads `attribute`, `operator` and `value`. Each of the `shorthands` is an operator that may also
/// be written as a setting, as in `version = ">= 1"`.
fn comparison(b: &mut Reader, shorthands: &[&'static str]) -> Constraint {
    let mut text = |name| b.get::<Option<String>>(name).unwrap_or_default();
    let mut it = Constraint {
        l_target: text("attribute"),
        r_target: text("value"),
        operand: text("operator"),
    };
    for &operator in shorthands {
        let value = text(operator);
        if !value.is_empty() {
            (it.operand, it.r_target) = (operator.into(), value);
        }
    }
    if it.operand.is_empty() {
        it.operand = "=".into();
    }
    it
}
