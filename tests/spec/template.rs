//! The same templates give the same bytes under the embedded agent and under Nomad.

use std::path::Path;

use trueup::testing::{Nomad, Sandbox, until};

use crate::support::tasks::{IDLE, TaskSandbox, template};

/// Returns each case's name, template and expected result.
fn cases() -> Vec<(&'static str, &'static str, &'static str)> {
    let cases = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/templates/cases.txt"))
        .trim_end()
        .split("\n=== ")
        .skip(1);
    let parts = |case: &'static str| {
        let (name, rest) = case.split_once('\n').unwrap();
        let (text, result) = rest.split_once("\n--- gives\n").unwrap();
        (name, text, result)
    };
    let cases: Vec<_> = cases.map(parts).collect();
    assert!(!cases.is_empty());
    cases
}

/// `sandbox` has either agent as its target, and `allocations` holds that agent's allocation
/// folders.
fn render_all(sandbox: &Sandbox, allocations: &Path) {
    let service = "service {\nname = \"backend\"\nprovider = \"nomad\"\nport = \"http\"\naddress = \"192.0.2.1\"\ntags = [\"b\", \"a\"]\n}";
    sandbox.write_job("backend", IDLE, &format!("network {{\nport \"http\" {{\nstatic = 19999\nignore_collision = true\n}}\n}}\n{service}"), "");
    sandbox.ok(&["var", "put", "nomad/jobs/cases", "user=shop", "a-b=1", "quoted=say \"<hi>\""]);
    sandbox.ok(&["apply"]);

    let templates = cases().into_iter().enumerate();
    let templates: String =
        templates.map(|(at, (_, text, _))| template(&format!("local/{at}"), text, "")).collect();
    let lines = "A=plain text # note\nexport B = 'a \"b\" #'\nC={{ toJSON \"x\\n\\\"é<\" }}\n\n# note\nD=a\"b c\"'d'\nOWN=replaced";
    let more = template("secrets/env", lines, "env = true")
        + "env {\nOWN = \"mine\"\n}\nmeta {\ntier = \"gold\"\n}\n";
    let script = "printf '%s|' \"$A\" \"$B\" \"$C\" \"$D\" \"$OWN\" > local/draft; mv local/draft local/env; exec sleep 600";
    sandbox.write_job("cases", script, "", &(templates + &more));
    sandbox.ok(&["apply"]);

    let local = until("the task has written its environment", || {
        let mut folders =
            std::fs::read_dir(allocations).unwrap().flatten().map(|it| it.path().join("app/local"));
        folders.find(|it| it.join("env").exists())
    });
    let read = |name: &str| std::fs::read_to_string(local.join(name)).unwrap();
    let mut differences = String::new();
    for (at, (name, _, expected)) in cases().into_iter().enumerate() {
        let found = read(&at.to_string());
        if found != expected {
            differences += &format!("=== {name}\n{found}\n");
        }
    }
    assert!(differences.is_empty(), "these came out otherwise:\n{differences}");
    assert_eq!(read("env"), "plain text|a \"b\" #|x\n\"é<|ab cd|replaced|");
}

#[test]
fn every_case_gives_what_nomad_gave() {
    let sandbox = Sandbox::new();
    render_all(&sandbox, &sandbox.data_dir.join("alloc"));
}

mod nomad {
    use super::*;

    #[test]
    #[ignore = "needs nomad"]
    fn gives_every_case_as_recorded() {
        let nomad = Nomad::dev();
        render_all(&nomad.sandbox(), &nomad.folder().join("data/alloc"));
    }
}
