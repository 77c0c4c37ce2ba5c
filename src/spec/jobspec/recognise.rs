//! Tells a job file from the other HCL and JSON files beside it.

use std::sync::LazyLock;

use regex::Regex;

use super::syntax::{self, Block, Body};
use super::text::is_misread_utf16;

/// Other kinds of file, each with the top-level names that give it away.
const OTHER_KINDS: [(&str, &str); 8] = [
    ("a Packer file", "packer source build"),
    ("a Terraform file", "terraform provider resource module include"),
    ("a volume specification", "plugin_id capability capacity_min"),
    ("an agent's configuration", "data_dir bind_addr server client listener storage plugin"),
    ("a policy", "path namespace node agent operator key_prefix service_prefix node_prefix"),
    ("a Nomad variable specification", "items"),
    ("part of a job", "group task"),
    ("a file of declarations", "variable variables locals"),
];

fn pattern(pattern: &str) -> Option<Regex> {
    Regex::new(pattern).ok()
}

/// Whether the text was meant as a job. It does not have to parse.
pub fn looks_like_job(text: &str) -> bool {
    static HCL: LazyLock<Option<Regex>> = LazyLock::new(|| {
        pattern(r#"(?mR)^[^\w#]?\s*job\s*("|\s[^=\n]*\{)|^\s*task\s+"[^"]*"\s*\{|"TaskGroups"\s*:"#)
    });
    static JSON: LazyLock<Option<Regex>> = LazyLock::new(|| {
        pattern(r#"(?i)"taskgroups"|\A\s*\{\s*"(?-i:Job)"\s*:\s*\{|"job"\s*:(?s:.*)"driver""#)
    });
    if is_misread_utf16(text) {
        // Skipping a job's file could get the job removed, so only JSON that plainly holds no job
        // is ruled out. The patterns are ASCII, which is readable once the NULs are gone.
        let ascii = text.replace('\0', "");
        return !syntax::is_json(&ascii) || looks_like_job(&ascii);
    }
    let pattern = if syntax::is_json(text) { &JSON } else { &HCL };
    pattern.as_ref().is_some_and(|pattern| pattern.is_match(text))
}

pub fn has_job(body: &Body) -> bool {
    let in_json = body.is_json && body.attributes.iter().any(|it| it.name.text == "job");
    in_json || body.blocks.iter().any(|block| block.name.text == "job" || is_misspelt_job(block))
}

fn is_misspelt_job(block: &Block) -> bool {
    let has = |block: &Block, name: &str| block.body.blocks.iter().any(|it| it.name.text == name);
    let has_tasks = block.body.blocks.iter().any(|it| it.name.text == "group" && has(it, "task"));
    has_tasks
        || (strsim::osa_distance(&block.name.text.to_lowercase(), "job") <= 1 && has(block, "task"))
}

/// Describes what a file without a job seems to be.
pub fn other_kind(body: &Body) -> &'static str {
    let blocks = body.blocks.iter().map(|it| &it.name);
    let names: Vec<_> = blocks.chain(body.attributes.iter().map(|it| &it.name)).collect();
    let fits =
        |signs: &str| signs.split(' ').any(|sign| names.iter().any(|name| name.text == sign));
    match OTHER_KINDS.iter().find(|(_, signs)| fits(signs)) {
        _ if body.is_json => "JSON without a job",
        Some((kind, _)) => kind,
        None if names.is_empty() => "empty, or all comments",
        None if body.blocks.is_empty() => "a file of values",
        None => "HCL without a job",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_does_not_parse_can_still_look_like_a_job() {
        for text in [
            "job \"a\" {",
            "  job a {\n",
            "job [[ .name ]] {",
            "{\"Job\": {\"ID\":",
            "x {\n task \"a\" {",
        ] {
            assert!(looks_like_job(text), "{text}");
        }
        for text in ["# job \"a\" {", "job = {", "jobs \"a\" {", "{\"job\": \"build\""] {
            assert!(!looks_like_job(text), "{text}");
        }
    }
}
