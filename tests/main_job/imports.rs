//! Holds the modules to the direction of imports that `docs/architecture.md` lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const PURE: &[&str] =
    &["model", "jobspec", "template", "diff", "cluster", "scheduler", "lifecycle", "plan", "wire"];

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Each file's module, path and code, without tests and comments.
fn product_code() -> Vec<(String, PathBuf, String)> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (inline_tests, comments) = (
        Regex::new(r"#\[cfg\(test\)\]\nmod \w+ \{").unwrap(),
        Regex::new(r"(?m)^\s*//.*$").unwrap(),
    );
    let read = |path: PathBuf| {
        let inside = path.strip_prefix(&source).unwrap().with_extension("");
        let parts: Vec<_> = inside.iter().map(|part| part.to_str().unwrap()).collect();
        let is_test = parts.iter().any(|part| ["tests", "simulation", "fuzz"].contains(part));
        let code = fs::read_to_string(&path).ok().filter(|_| parts.len() > 1 && !is_test)?;
        let code = comments.replace_all(inline_tests.split(&code).next()?, "").into_owned();
        Some((parts[0].to_owned(), inside, code))
    };
    files_under(&source).into_iter().filter_map(read).collect()
}

/// The rows of the table of modules: each name, and those in its last column.
fn allowed_imports() -> BTreeMap<&'static str, BTreeSet<&'static str>> {
    let rows = include_str!("../../docs/architecture.md").lines().filter_map(|line| {
        let (module, rest) = line.strip_prefix("| `")?.split_once("` |")?;
        let uses = rest.trim_end_matches('|').rsplit('|').next()?;
        Some((module, uses.split(',').map(str::trim).chain([module, "model"]).collect()))
    });
    rows.collect()
}

#[test]
fn a_module_imports_only_what_its_row_lists_and_rows_list_only_earlier_rows() {
    let (allowed, page) = (allowed_imports(), include_str!("../../docs/architecture.md"));
    let row_of = |module: &str| page.find(&format!("| `{module}` |"));
    let (single, group) =
        (Regex::new(r"crate::(\w+)").unwrap(), Regex::new(r"crate::\{([^}]*)\}").unwrap());
    let mut faults = BTreeSet::new();
    for (module, path, code) in product_code() {
        let grouped =
            group.captures_iter(&code).flat_map(|it| it.get(1).unwrap().as_str().split(','));
        let grouped = grouped.filter_map(|item| item.trim().split("::").next());
        for used in single.captures_iter(&code).map(|it| it.get(1).unwrap().as_str()).chain(grouped)
        {
            let is_listed =
                module == "cli" || allowed.get(&*module).is_some_and(|uses| uses.contains(used));
            if !is_listed || row_of(used) > row_of(&module) {
                faults.insert(format!("{} uses {used}", path.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn pure_modules_have_no_io_clock_or_randomness_and_only_raft_names_openraft() {
    let effects = Regex::new(r"\b(std::(fs|env|process|thread::sleep)|tokio::|Time::now|Instant::now|SystemTime|Rng::new|new_v4|fastrand::[a-z])").unwrap();
    for (module, path, code) in product_code() {
        // `Time::now` is defined there, for the other modules.
        let effect = effects
            .find(&code)
            .filter(|_| PURE.contains(&&*module) && path != Path::new("model/time"));
        assert_eq!(effect.map(|it| it.as_str()), None, "in {}", path.display());
        assert!(
            module == "raft" || !code.contains("openraft"),
            "{} names openraft",
            path.display()
        );
    }
}
