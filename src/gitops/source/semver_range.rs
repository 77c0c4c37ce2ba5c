//! A `--ref` that is a range of versions. It selects the highest tag within the range.

use semver::{Version, VersionReq};

const PREFIX: &str = "semver:";

#[derive(Clone, Debug)]
pub struct VersionRange(Vec<VersionReq>);

impl VersionRange {
    /// Returns `None` if the text could be the name of a branch, tag or commit.
    pub fn parse(text: &str) -> Option<Result<Self, String>> {
        // Git forbids `^`, `~` and `*` in a name, and a name that starts with `>`, `<` or `=` is
        // taken for a range too.
        let is_range = text.starts_with(['^', '~', '>', '<', '=']) || text.contains('*');
        let text = text.strip_prefix(PREFIX).or(is_range.then_some(text))?;
        Some(Self::new(text))
    }

    pub fn new(text: &str) -> Result<Self, String> {
        let choices = text.split("||").map(|it| VersionReq::parse(&in_cargo_notation(it)));
        choices.collect::<Result<_, _>>().map(Self).map_err(|error| error.to_string())
    }

    pub fn contains(&self, version: &Version) -> bool {
        self.0.iter().any(|it| it.matches(version))
    }

    pub fn highest<'a>(&self, tags: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let versions = tags.filter_map(|tag| {
            Some((Version::parse(tag.strip_prefix('v').unwrap_or(tag)).ok()?, tag))
        });
        let within = versions.filter(|(version, _)| self.contains(version));
        within.max().map(|(_, tag)| tag)
    }
}

/// Rewrites a range for the `semver` crate. In our notation, bounds may be separated by spaces and
/// start with `v`, and a bare version matches only itself.
fn in_cargo_notation(text: &str) -> String {
    let (mut bounds, mut operator) = (Vec::new(), String::new());
    for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
        let version = word.trim_start_matches(['^', '~', '>', '<', '=']);
        operator += &word[..word.len() - version.len()];
        if !version.is_empty() {
            let is_exact = operator.is_empty() && !version.ends_with(['*', 'x', 'X']);
            let operator = if is_exact { "=".into() } else { std::mem::take(&mut operator) };
            bounds.push(operator + version.strip_prefix('v').unwrap_or(version));
        }
    }
    bounds.extend((!operator.is_empty()).then_some(operator));
    bounds.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_picks_the_highest_release_within_it() {
        let tags = ["v1.2.0", "v1.2.9", "1.10.0", "v1.11.0-rc.1", "v2.0.0", "latest", "v3"];
        for (range, wanted) in [
            ("^1.2", Some("1.10.0")),
            ("~1.2", Some("v1.2.9")),
            ("*", Some("v2.0.0")),
            ("v1.2.*", Some("v1.2.9")),
            ("semver:1.x", Some("1.10.0")),
            ("semver:1.2.0", Some("v1.2.0")),
            (">= v1.2.0 <1.10", Some("v1.2.9")),
            (">=1.11.0-rc.0, <2", Some("v1.11.0-rc.1")),
            ("^5 || ~1.2", Some("v1.2.9")),
            ("^3", None),
        ] {
            let parsed = VersionRange::parse(range).unwrap().unwrap();
            assert_eq!(parsed.highest(tags.into_iter()), wanted, "{range}");
        }
    }

    #[test]
    fn a_name_is_no_range_and_a_broken_range_is_no_name() {
        for name in ["main", "v1.2.0", "1.x", "HEAD~2", "main^"] {
            assert!(VersionRange::parse(name).is_none(), "{name}");
        }
        for range in ["^", "semver:", ">=1 <", "^one"] {
            assert!(VersionRange::parse(range).unwrap().is_err(), "{range}");
        }
    }
}
