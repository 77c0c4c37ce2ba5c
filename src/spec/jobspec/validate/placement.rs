//! Rules for `constraint`, `affinity` and `spread`.

use super::checker::{Checker, each};
use crate::model::{Affinity, Constraint, JobKind, Spread, compile_regex};
use crate::spec::jobspec::{SpecPath, did_you_mean};

const COMPARISONS: [&str; 15] = [
    "=",
    "==",
    "is",
    "!=",
    "not",
    "<",
    "<=",
    ">",
    ">=",
    "regexp",
    "version",
    "semver",
    "set_contains",
    "set_contains_all",
    "set_contains_any",
];
const ONLY_IN_CONSTRAINTS: [&str; 4] =
    ["is_set", "is_not_set", "distinct_hosts", "distinct_property"];
const NODE_PROPERTIES: [&str; 5] = [
    "${node.unique.id}",
    "${node.unique.name}",
    "${node.datacenter}",
    "${node.class}",
    "${node.pool}",
];

pub fn constraints(c: &mut Checker, constraints: &[Constraint], at: &SpecPath) {
    for (Constraint { l_target, r_target, operand }, at) in each(constraints, at, "constraint") {
        let at = &at;
        c.one_of(operand, &[&COMPARISONS[..], &ONLY_IN_CONSTRAINTS].concat(), at, "operator");
        match operand.as_str() {
            "distinct_hosts" => continue,
            "distinct_property" => {
                let is_count =
                    r_target.is_empty() || r_target.parse::<u64>().is_ok_and(|it| it > 0);
                c.require(is_count, at, "value", "must be a count of 1 or more");
            }
            "is_set" | "is_not_set" => {
                c.require(
                    r_target.is_empty(),
                    at,
                    "value",
                    format_args!("has no meaning with `{operand}`"),
                );
            }
            _ => operands(c, operand, r_target, at),
        }
        attribute(c, l_target, at);
    }
}

fn attribute(c: &mut Checker, attribute: &str, at: &SpecPath) {
    c.present(attribute, at, "attribute");
    let has_family =
        |text: &str| ["attr.", "meta.", "device."].iter().any(|it| text.starts_with(it));
    let Some(name) = attribute.strip_prefix("${") else {
        let is_bare = has_family(attribute) || attribute.starts_with("node.");
        let rule = "is compared as plain text; write it as \"${...}\"";
        return c.as_warnings(|c| c.require(!is_bare, at, "attribute", rule));
    };
    let is_known = has_family(name) && name.ends_with('}');
    if !is_known && !NODE_PROPERTIES.contains(&attribute) {
        let label = did_you_mean(attribute, NODE_PROPERTIES)
            .or(Some("expected ${attr.*}, ${meta.*} or ${node.*}".into()));
        c.report(at.attr("attribute"), format_args!("unknown `attribute` {attribute}"), label);
    }
}

fn operands(c: &mut Checker, operator: &str, value: &str, at: &SpecPath) {
    match operator {
        "regexp" => {
            if let Err(reason) = compile_regex(value) {
                c.report(at.attr("value"), reason, None);
            }
        }
        "version" | "semver" if !value.split(',').all(|it| is_version_bound(it, operator)) => {
            c.report(
                at.attr("value"),
                "invalid version constraint",
                Some("expected one such as \">= 1.2, < 2\"".into()),
            );
        }
        _ => c.present(value, at, "value"),
    }
}

fn is_version_bound(text: &str, operator: &str) -> bool {
    let text = text.trim();
    let signs = [">=", "<=", "!=", "=", ">", "<"]
        .into_iter()
        .chain((operator == "version").then_some("~>"));
    let version =
        signs.into_iter().find_map(|sign| text.strip_prefix(sign)).unwrap_or(text).trim_start();
    let version = version.strip_prefix('v').unwrap_or(version);
    let (numbers, rest) = version
        .split_at(version.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(version.len()));
    numbers.split('.').all(|number| !number.is_empty())
        && rest.chars().all(|c| c.is_ascii_alphanumeric() || "-+.~".contains(c))
}

pub fn preferences(
    c: &mut Checker,
    kind: JobKind,
    affinities: &[Affinity],
    spreads: &[Spread],
    at: &SpecPath,
) {
    let rule = "has no meaning in a system job, which runs on every node";
    c.require(kind != JobKind::System || affinities.is_empty(), at, "affinity", rule);
    c.require(kind != JobKind::System || spreads.is_empty(), at, "spread", rule);
    for (affinity, at) in each(affinities, at, "affinity") {
        c.one_of(&affinity.operand, &COMPARISONS, &at, "operator");
        operands(c, &affinity.operand, &affinity.r_target, &at);
        c.present(&affinity.l_target, &at, "attribute");
        c.as_warnings(|c| attribute(c, &affinity.l_target, &at));
        let weight = affinity.weight();
        c.require(
            weight != 0 && (-100..=100).contains(&weight),
            &at,
            "weight",
            "must be from -100 to 100, and not 0",
        );
    }
    for (spread, at) in each(spreads, at, "spread") {
        c.present(&spread.attribute, &at, "attribute");
        c.as_warnings(|c| attribute(c, &spread.attribute, &at));
        c.require((1..=100).contains(&spread.weight()), &at, "weight", "must be from 1 to 100");
        c.unique(
            spread.spread_target.iter().map(|target| &target.value),
            &at,
            "target",
            "the target",
        );
        let total: u64 = spread.spread_target.iter().map(|target| u64::from(target.percent)).sum();
        c.ensure(
            total <= 100,
            &at,
            format_args!("the targets' `percent` adds up to {total}, more than 100"),
        );
    }
}
