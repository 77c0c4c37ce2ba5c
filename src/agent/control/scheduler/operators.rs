//! The operators of `constraint` and `affinity`.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use semver::Prerelease;

use crate::model::compile_regex;

/// This is twice as many as one job may have.
const PATTERNS_KEPT: usize = 128;
const RESULTS_KEPT_PER_PATTERN: usize = 256;

/// Evaluates an operator. A side is `None` if it names an attribute that the node does not have.
pub fn holds(left: Option<&str>, operator: &str, right: Option<&str>) -> bool {
    match (operator, left, right) {
        ("is_set", ..) => left.is_some(),
        ("is_not_set", ..) => left.is_none(),
        ("!=" | "not", ..) => left != right,
        (_, Some(left), Some(right)) => match operator {
            "=" | "==" | "is" => left == right,
            "regexp" => matches_pattern(left, right),
            "set_contains" | "set_contains_all" => members(left).is_superset(&members(right)),
            "set_contains_any" => !members(left).is_disjoint(&members(right)),
            "version" => right.split(',').all(|rule| version_meets(left, rule, false)),
            "semver" => right.split(',').all(|rule| version_meets(left, rule, true)),
            _ => order_meets(compare(left, right), operator),
        },
        _ => false,
    }
}

/// A pattern is tested for every node and every placement. Compiling or matching it can take
/// milliseconds, so the compiled patterns and their results are kept.
fn matches_pattern(text: &str, pattern: &str) -> bool {
    type Results = BTreeMap<String, bool>;
    thread_local! {
        static COMPILED: RefCell<BTreeMap<String, (Option<Regex>, Results)>> = RefCell::default();
    }
    COMPILED.with_borrow_mut(|compiled| {
        if compiled.len() >= PATTERNS_KEPT && !compiled.contains_key(pattern) {
            compiled.clear();
        }
        let compile = || (compile_regex(pattern).ok(), Results::new());
        let (regex, results) = compiled.entry(pattern.into()).or_insert_with(compile);
        if results.len() >= RESULTS_KEPT_PER_PATTERN {
            results.clear();
        }
        let matches = || regex.as_ref().is_some_and(|regex| regex.is_match(text));
        *results.entry(text.into()).or_insert_with(matches)
    })
}

fn members(list: &str) -> BTreeSet<&str> {
    list.split(',').map(str::trim).collect()
}

/// Compares as numbers if both sides are numbers, and otherwise as text.
fn compare(left: &str, right: &str) -> Ordering {
    if let (Ok(left), Ok(right)) = (left.parse::<i64>(), right.parse::<i64>()) {
        return left.cmp(&right);
    }
    let floats = left.parse::<f64>().ok().zip(right.parse::<f64>().ok());
    floats.and_then(|(left, right)| left.partial_cmp(&right)).unwrap_or_else(|| left.cmp(right))
}

fn order_meets(order: Ordering, operator: &str) -> bool {
    match operator {
        "" | "=" => order.is_eq(),
        "!=" => order.is_ne(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        _ => false,
    }
}

/// A version that is looser than SemVer: it has any number of parts, and may start with `v`.
struct Version {
    parts: Vec<u64>,
    prerelease: Prerelease,
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches('v').split('+').next()?;
        let (numbers, rest) = text
            .split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        Some(Self {
            parts: numbers.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?,
            prerelease: Prerelease::new(rest.trim_start_matches('-')).ok()?,
        })
    }

    fn compare_parts(&self, other: &Self, count: usize) -> Ordering {
        let padded = |version: &Self| {
            version
                .parts
                .iter()
                .copied()
                .chain(std::iter::repeat(0))
                .take(count)
                .collect::<Vec<_>>()
        };
        padded(self).cmp(&padded(other))
    }
}

fn version_meets(version: &str, rule: &str, semver: bool) -> bool {
    let rule = rule.trim();
    let (operator, wanted) =
        rule.split_at(rule.find(|c| !"<>=!~".contains(c)).unwrap_or(rule.len()));
    let (Some(version), Some(wanted)) = (Version::parse(version), Version::parse(wanted)) else {
        return false;
    };
    let release_order = version.compare_parts(&wanted, version.parts.len().max(wanted.parts.len()));
    let order = release_order.then_with(|| version.prerelease.cmp(&wanted.prerelease));
    // With the `version` operator, a pre-release is in a range only if the range names a
    // pre-release of the same release.
    let in_scope = semver
        || version.prerelease.is_empty()
        || (!wanted.prerelease.is_empty() && release_order.is_eq());
    match operator {
        "~>" => {
            !semver
                && in_scope
                && order.is_ge()
                && version.compare_parts(&wanted, wanted.parts.len() - 1).is_eq()
        }
        "" | "=" | "!=" => order_meets(order, operator),
        _ => in_scope && order_meets(order, operator),
    }
}

/// Matches a pattern in which `*` stands for any text.
pub fn wildcard_matches(pattern: &str, text: &str) -> bool {
    let Some((first, more)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = more.rsplit_once('*').unwrap_or(("", more));
    let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.split('*').fold(inner, |rest, piece| Some(rest?.split_once(piece)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_holds_and_fails() {
        for (left, operator, holds_for, fails_for) in [
            ("linux", "=", "linux", "Linux"),
            ("linux", "!=", "windows", "linux"),
            ("10", ">", "9", "10"),
            ("1.5", ">=", "1.50", "1.6"),
            ("abc", "<", "abd", "abb"),
            ("-1", "<=", "0", "-2"),
            ("web-12", "regexp", r"^web-\d+$", "^db"),
            ("a.b{", "regexp", r"^\Qa.b\E{", r"\Q.*"),
            ("a, b,c", "set_contains", "c,a", "a,d"),
            ("a,b", "set_contains_all", "b", "c"),
            ("a,b", "set_contains_any", "x, b", "x,y"),
            ("1.11.3", "version", ">= 1.9, < 2", "> 1.11.3"),
            ("1.11.3", "version", "~> 1.4", "~> 1.10.0"),
            ("v2", "version", "2.0.0", "!= 2.0"),
            ("1.3.0-beta2", "version", "> 1.3.0-beta1", ">= 0.6.1"),
            ("1.3.0-beta1", "semver", ">= 0.6.1", ">= 1.3.0"),
        ] {
            assert!(holds(Some(left), operator, Some(holds_for)), "{left} {operator} {holds_for}");
            assert!(!holds(Some(left), operator, Some(fails_for)), "{left} {operator} {fails_for}");
        }
    }

    #[test]
    fn what_a_node_lacks_meets_only_the_negative_operators() {
        for operator in ["=", "<", ">", "regexp", "set_contains_any", "version", "is_set"] {
            assert!(!holds(None, operator, Some("")), "{operator}");
        }
        assert!(holds(None, "!=", Some("x")) && holds(None, "is_not_set", Some("")));
        assert!(holds(Some(""), "is_set", Some("")));
    }

    #[test]
    fn a_wildcard_stands_for_any_text() {
        for pattern in ["*", "eu-*", "*-1", "e*west*1", "eu-west-1*"] {
            assert!(wildcard_matches(pattern, "eu-west-1"), "{pattern}");
        }
        for pattern in ["eu", "us-*", "*-2", "*east*", "eu-west-1*1"] {
            assert!(!wildcard_matches(pattern, "eu-west-1"), "{pattern}");
        }
    }
}
