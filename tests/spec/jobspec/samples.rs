//! The jobs in `testdata/jobspec`, compared with what Nomad makes of them.

use std::fs;
use std::path::Path;

use serde_json::Value;
use trueup::testing::{Background, CommandOutput, Sandbox, binary};

use crate::support::rendering::{RenderSandbox, job};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/jobspec");

fn samples() -> Vec<String> {
    let names = Path::new(FOLDER).read_dir().unwrap().map(|it| it.unwrap().file_name());
    let jobs = names.filter_map(|it| Some(it.to_str()?.strip_suffix(".expected.json")?.to_owned()));
    let jobs: Vec<_> = jobs.collect();
    assert!(jobs.len() >= 10);
    jobs
}

fn run_on(sandbox: &Sandbox, command: &[&str], sample: &str) -> CommandOutput {
    let (mut program, values) = (sandbox.program(command[0]), format!("{sample}.vars.hcl"));
    program.args(&command[1..]).current_dir(FOLDER).env("CHECKPOINT_DISABLE", "1");
    if Path::new(FOLDER).join(&values).exists() {
        program.args(["--var-file", &values]);
    }
    Background::start(program.arg(sample)).finish()
}

/// Lists where two values differ. A missing key counts as null.
fn differences(wanted: &Value, found: &Value, at: &str) -> Vec<String> {
    match (wanted, found) {
        (Value::Object(a), Value::Object(b)) => {
            let keys = a.keys().chain(b.keys().filter(|key| !a.contains_key(*key)));
            keys.flat_map(|key| differences(&wanted[key], &found[key], &format!("{at}.{key}")))
                .collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).flat_map(|i| differences(&a[i], &b[i], &format!("{at}[{i}]"))).collect()
        }
        _ if wanted == found => Vec::new(),
        _ => vec![format!("{at}: Nomad has {wanted}, not {found}")],
    }
}

#[track_caller]
fn assert_as_recorded(sample: &str, rendered: CommandOutput) {
    let recorded = fs::read(format!("{FOLDER}/{sample}.expected.json")).unwrap();
    let recorded = serde_json::from_slice(&recorded).unwrap();
    assert_eq!(differences(&recorded, &rendered.exits(0).json(), sample), [""; 0]);
}

#[test]
fn every_sample_renders_as_in_nomad_and_so_does_its_json() {
    let sandbox = Sandbox::new();
    for sample in samples() {
        for file in [&sample, &format!("{sample}.expected.json")] {
            assert_as_recorded(&sample, run_on(&sandbox, &[binary(), "render"], file));
        }
    }
}

#[test]
fn every_sample_with_tasks_is_valid() {
    let sandbox = Sandbox::new();
    for sample in samples().iter().filter(|name| !name.starts_with("expressions")) {
        let result = run_on(&sandbox, &[binary(), "validate"], sample).exits(0);
        assert_eq!(
            result.stderr.contains("warning"),
            sample.starts_with("legacy"),
            "{}",
            result.stderr
        );
    }
}

#[test]
fn what_later_nomads_take_is_accepted() {
    let sandbox = Sandbox::new();
    let job = job("a", "")
        .replace("  group \"g\" {", "type = \"batch\"\ngroup \"g\" {\nmax_run_duration = \"2s\"");
    sandbox.write("a.nomad", &job);
    assert_eq!(
        sandbox.render(&["a.nomad"])["Job"]["TaskGroups"][0]["MaxRunDuration"],
        2_000_000_000
    );
    sandbox.ok(&["validate"]);
}

mod nomad {
    use fastrand::Rng;

    use super::*;

    const RENDER: [&str; 4] = ["nomad", "job", "run", "-output"];

    #[test]
    #[ignore = "needs nomad"]
    fn the_records_are_what_nomad_prints() {
        let sandbox = Sandbox::new();
        for sample in samples() {
            assert_as_recorded(&sample, run_on(&sandbox, &RENDER, &sample));
        }
    }

    fn number(rng: &mut Rng, depth: u8) -> String {
        match rng.u8(..if depth == 0 { 2 } else { 7 }) {
            0 => rng.u32(1..2000).to_string(),
            1 => format!("{}.{}", rng.u8(..20), rng.u8(1..100)),
            2 => format!(
                "{}({})",
                rng.choice(["ceil", "floor", "abs", "-"]).unwrap(),
                number(rng, depth - 1)
            ),
            3 => format!(
                "({} {} {})",
                number(rng, depth - 1),
                rng.choice(['/', '%']).unwrap(),
                number(rng, 0)
            ),
            _ => format!(
                "{} {} {}",
                number(rng, depth - 1),
                rng.choice(['+', '-', '*']).unwrap(),
                number(rng, depth - 1)
            ),
        }
    }

    fn text(rng: &mut Rng, depth: u8) -> String {
        let mut inner = || text(rng, depth.saturating_sub(1));
        if depth == 0 {
            let pieces = ["a", "B", " ", ",", "é", "\\n", "\\\"", "<", ":", "#", "0", "👍"];
            let length = rng.usize(..7);
            return format!(
                "\"{}\"",
                (0..length).map(|_| rng.choice(pieces).unwrap()).collect::<String>()
            );
        }
        let (a, b) = (inner(), inner());
        let plain =
            "upper lower title chomp trimspace strrev urlencode base64encode jsonencode yamlencode";
        match rng.u8(..8) {
            0 => format!("substr({a}, {}, {})", rng.i8(-4..4), rng.i8(-1..5)),
            1 => format!("join(\"|\", sort(distinct(split({}, {a}))))", text(rng, 0)),
            2 => format!("trim({a}, {b})"),
            3 => format!("format(\"%-6s%q\", {a}, {b})"),
            4 => format!("yamlencode({{ k = [{a}, {{ l = {b} }}] }})"),
            _ => format!("{}({a})", rng.choice(plain.split(' ').collect::<Vec<_>>()).unwrap()),
        }
    }

    #[test]
    #[ignore = "needs nomad"]
    fn seeded_expressions_have_the_values_that_nomad_gives_them() {
        let (sandbox, mut rng) = (Sandbox::new(), Rng::with_seed(1));
        let cases: Vec<_> = (0..600).map(|index| [number, text][index % 2](&mut rng, 3)).collect();
        let lines = cases.iter().enumerate().map(|(index, case)| format!("k{index} = {case}\n"));
        sandbox
            .write("a.nomad", &format!("job a {{\nmeta {{\n{}}}\n}}\n", lines.collect::<String>()));
        let path = sandbox.repo.join("a.nomad");
        let [theirs, ours] = [&RENDER[..], &[binary(), "render"]]
            .map(|command| run_on(&sandbox, command, path.to_str().unwrap()).exits(0).json());
        for (index, case) in cases.iter().enumerate() {
            let value = |json: &Value| {
                json["Job"]["Meta"][format!("k{index}")].as_str().unwrap().to_owned()
            };
            assert_eq!(value(&ours), value(&theirs), "{case}");
        }
    }
}
