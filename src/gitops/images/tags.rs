//! Chooses the newest tag that a policy allows.

use std::cmp::Ordering;

use regex::Regex;

use crate::gitops::source::Versions;

const PRE_RELEASES: [&str; 4] = ["alpha", "beta", "rc", "pre"];

/// A tag such as `v1.4-alpine`, around its first dotted number.
pub struct Parts<'a> {
    pub prefix: &'a str,
    pub number: &'a str,
    pub suffix: &'a str,
}

impl<'a> Parts<'a> {
    pub fn of(tag: &'a str) -> Option<Self> {
        let (prefix, rest) = tag.split_at(tag.find(|it: char| it.is_ascii_digit())?);
        let end = rest.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(rest.len());
        let (number, suffix) = rest.split_at(rest[..end].trim_end_matches('.').len());
        Some(Self { prefix, number, suffix })
    }

    fn numbers(&self) -> Option<Vec<u64>> {
        self.number.split('.').map(|it| it.parse().ok()).collect()
    }

    fn is_pre_release(&self) -> bool {
        PRE_RELEASES.iter().any(|it| self.suffix.trim_start_matches(['-', '.']).starts_with(it))
    }
}

pub fn allows(tag: &str, versions: &Versions) -> bool {
    match versions {
        Versions::SameMajor => true,
        Versions::Pattern(pattern) => pattern.is_match(tag),
        Versions::Range(range) => Parts::of(tag)
            .and_then(|it| it.numbers())
            .is_some_and(|it| range.contains(&version(&it))),
    }
}

fn version(numbers: &[u64]) -> semver::Version {
    let nth = |nth: usize| numbers.get(nth).copied().unwrap_or(0);
    semver::Version::new(nth(0), nth(1), nth(2))
}

/// Returns `None` if no allowed tag is newer than `current`.
pub fn newer<'a>(current: &str, tags: &'a [String], versions: &Versions) -> Option<&'a str> {
    let tags = tags.iter().map(String::as_str);
    let range = match versions {
        Versions::Pattern(pattern) => return newer_by_pattern(current, tags, pattern),
        Versions::Range(range) => Some(range),
        Versions::SameMajor => None,
    };
    let own = Parts::of(current).and_then(|it| Some((it.numbers()?, it)));
    // Within a range, a pre-release is followed by the releases.
    let is_early = range.is_some() && own.as_ref().is_some_and(|it| it.1.is_pre_release());
    let rank = |tag: &'a str| {
        let (numbers, it) = Parts::of(tag).and_then(|it| Some((it.numbers()?, it)))?;
        let is_later = match &own {
            Some((own_numbers, own)) => {
                (it.prefix, it.suffix, numbers.len())
                    == (own.prefix, if is_early { "" } else { own.suffix }, own_numbers.len())
                    && (numbers > *own_numbers || is_early && numbers == *own_numbers)
                    && (range.is_some() || numbers[0] == own_numbers[0])
            }
            None => {
                range.is_some()
                    && matches!((it.prefix, it.suffix, numbers.len()), ("" | "v", "", 3))
            }
        };
        let is_allowed = range.is_none_or(|it| it.contains(&version(&numbers)));
        (is_later && is_allowed).then_some((numbers, tag))
    };
    tags.filter_map(rank).max().map(|it| it.1)
}

/// The pattern's first group, if it has one, is the part that tags are ordered by.
fn newer_by_pattern<'a>(
    current: &str,
    tags: impl Iterator<Item = &'a str>,
    pattern: &Regex,
) -> Option<&'a str> {
    let key = |tag| Some(pattern.captures(tag)?.get(1).map_or(tag, |it| it.as_str()).to_owned());
    let keyed = tags.filter_map(|tag| Some((key(tag)?, tag)));
    let (newest, tag) = keyed.max_by(|a, b| by_numbers(&a.0, &b.0).then(a.1.cmp(b.1)))?;
    key(current).is_none_or(|own| by_numbers(&newest, &own).is_gt()).then_some(tag)
}

/// Orders texts so that `build-9` comes before `build-10`.
fn by_numbers(one: &str, other: &str) -> Ordering {
    let pieces = |text: &str| {
        let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        Vec::from_iter(runs.map(|run| {
            let digits = Vec::from_iter(run.iter().copied().skip_while(|it| *it == b'0'));
            (if run[0].is_ascii_digit() { digits.len() } else { 0 }, digits)
        }))
    };
    pieces(one).cmp(&pieces(other))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gitops::source::VersionRange;

    #[test]
    fn each_policy_gives_its_newest() {
        let tags = "1 1.4 1.4-alpine 1.5-alpine 1.10-alpine3.20 1.9 1.10 1.4.2 1.5.0 1.6.0-rc.1 2.0 2.0.0 \
            2.0-alpine v1.2.0 v1.3.1 latest 24.04 24.10 1.99999999999999999999 main-ff-9 main-0a-10";
        let tags = Vec::from_iter(tags.split_whitespace().map(str::to_owned));
        let range = |text| Versions::Range(VersionRange::new(text).unwrap());
        let pattern = |text| Versions::Pattern(Regex::new(text).unwrap());
        for (current, versions, wanted) in [
            ("1.4-alpine", Versions::SameMajor, Some("1.5-alpine")),
            ("1.4", Versions::SameMajor, Some("1.10")),
            ("1.4.2", Versions::SameMajor, Some("1.5.0")),
            ("v1.2.0", Versions::SameMajor, Some("v1.3.1")),
            ("24.04", Versions::SameMajor, Some("24.10")),
            ("1", Versions::SameMajor, None),
            ("2.0", Versions::SameMajor, None),
            ("1.11", Versions::SameMajor, None),
            ("latest", Versions::SameMajor, None),
            ("1.4.2", range("~1.4"), None),
            ("1.4.2", range(">=1.4"), Some("2.0.0")),
            ("1.4-alpine", range("*"), Some("2.0-alpine")),
            ("2.0.0", range("^1"), None),
            ("1.5.0-rc.1", range("^1"), Some("1.5.0")),
            ("latest", range("^1"), Some("1.5.0")),
            ("main-ff-9", pattern(r"^main-\w+-(\d+)$"), Some("main-0a-10")),
            ("main-aa-10", pattern(r"^main-\w+-(\d+)$"), None),
            ("latest", pattern(r"^1\.\d\d?$"), Some("1.10")),
        ] {
            assert_eq!(newer(current, &tags, &versions), wanted, "{current} with {versions:?}");
        }
    }
}
