//! Seeded properties of the whole reader, and a mutation fuzzer.
//!
//! `TRUEUP_FUZZ_CASES=100000 cargo test --lib mutated` runs the fuzzer for longer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use super::value::{Number, Value};
use super::*;

macro_rules! samples {
    ($($name:literal),*) => { [$(include_str!(concat!("../../../testdata/jobspec/", $name))),*] };
}

const EXPRESSIONS: &str = samples!("expressions.nomad.hcl")[0];
const JOBS: [&str; 8] = samples!(
    "service.nomad.hcl",
    "batch.nomad.hcl",
    "consul.nomad.hcl",
    "drivers.nomad.hcl",
    "language.nomad.hcl",
    "legacy.nomad",
    "hcl-in-json.nomad.json",
    "batch.nomad.hcl.expected.json"
);
const ODD_VALUES: &str = r#"null true 0 -1 0.5 1e308 -1e-308 255 128 9223372036854775807
    -9223372036854775808 170141183460469231731687303715884105727 "" "é👍" "%" "%[0]s" "%.999f" "${"
    "\\" "[" "(" "-1h" "2562047h" "::/0" "0.0.0.0/0" "9999-12-31T23:59:59-23:59" [] {} [null] [[]]
    {a=null} [1,"a",[]] range(9) var local"#;
const ODD_TEXT: [&str; 20] = [
    "\"", "${", "%{", "}", "{", "[", "]", "(", "\n", "\r\n", "<<E\n", "<<-EOT\n", "\nEOT\n", "\\",
    "é", "\u{a0}", "~", "...", "[*]", "/*",
];

struct OneFile;

impl Files for OneFile {
    fn read(&self, _: &str) -> Result<Vec<u8>, FileError> {
        Ok(b"text".to_vec())
    }

    fn list(&self, _: &str, _: usize, _: &dyn Fn(&str) -> bool) -> Result<Vec<String>, FileError> {
        Ok(vec!["a".into()])
    }

    fn absolute(&self, path: &str) -> String {
        path.into()
    }

    fn home(&self) -> Option<String> {
        None
    }
}

fn read(text: &str, seed: u8) -> JobFile {
    let mut values = VariableValues::default();
    values.set("replicas", "3", "a test".into(), Provenance::Source);
    let inputs = JobInputs {
        preview: None,
        values: &values,
        files: &OneFile,
        names: Default::default(),
        id: None,
        namespace: None,
        seed: [seed; 16],
    };
    JobFile::read(&SourceFile::new("a.nomad", text), inputs)
}

#[track_caller]
fn parsed(text: &str, seed: u8) -> ParsedJob {
    let JobFile { content, diagnostics, .. } = read(text, seed);
    assert!(!diagnostics.iter().any(Diagnostic::is_error), "{} in:\n{text}", diagnostics[0]);
    let JobFileContent::Job(parsed) = content else { panic!("no job in:\n{text}") };
    *parsed
}

fn job_with(expression: &str) -> String {
    format!("job a {{\nmeta {{\nv = {expression}\n}}\n}}\n")
}

#[track_caller]
fn value_of(expression: &str) -> String {
    parsed(&job_with(expression), 1).job.meta["v"].clone()
}

fn pick<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())]
}

#[test]
fn the_samples_call_every_function() {
    for function in functions::all() {
        assert!(EXPRESSIONS.contains(&format!("({}(", function.name)), "{}", function.name);
    }
}

#[test]
fn layout_and_comments_change_no_hash() {
    let mut rng = Rng::with_seed(1);
    for text in &JOBS[..4] {
        let endings = ["\n", "\r\n", "\n\n", " # a \"note {\n", " /* ${ */\n", "\t// <<EOT\n"];
        let mut reformat = |line: &str| {
            [pick(&mut rng, &["", "\t", "   "]), line.trim(), pick(&mut rng, &endings)].concat()
        };
        for _ in 0..5 {
            let other: String = text.lines().map(&mut reformat).collect();
            assert_eq!(parsed(&other, 1).spec_hash, parsed(text, 1).spec_hash);
        }
    }
}

#[test]
fn a_job_and_its_json_have_one_hash() {
    for text in JOBS {
        let job = parsed(text, 1);
        let json = serde_json::json!({"Job": job.job}).to_string();
        assert_eq!(parsed(&json, 1).spec_hash, job.spec_hash);
    }
}

#[test]
fn the_seed_changes_the_job_and_not_its_hash() {
    for call in ["uuidv4()", "bcrypt(\"a\", 4)"] {
        let [first, second] = [1, 2].map(|seed| parsed(&job_with(call), seed));
        assert_ne!(first.job, second.job);
        assert_eq!(first.spec_hash, second.spec_hash);
    }
    assert_ne!(
        parsed(&job_with("bcrypt(\"a\", 4)"), 1).spec_hash,
        parsed(&job_with("bcrypt(\"b\", 4)"), 1).spec_hash
    );
}

fn some_value(rng: &mut Rng, depth: u8) -> String {
    let text = |rng: &mut Rng| {
        let pieces =
            ["a", " ", "\\n", "\\t", "\\\"", "\\\\", ": ", "#", "é", "👍", "- ", "null", "1"];
        format!("\"{}\"", (0..rng.u8(..9)).map(|_| pick(rng, &pieces)).collect::<String>())
    };
    let count = rng.u8(..4);
    match rng.u8(..if depth == 0 { 3 } else { 6 }) {
        0 => pick(rng, &["null", "true", "0", "-12", "1.25", "123456789012345678901"]).into(),
        1 | 2 => text(rng),
        3 => format!(
            "[{}]",
            (0..count).map(|_| some_value(rng, depth - 1) + ",").collect::<String>()
        ),
        _ => {
            let entry = |key| format!("\"k {key}\" = {},", some_value(rng, depth - 1));
            format!("{{{}}}", (0..count).map(entry).collect::<String>())
        }
    }
}

#[test]
fn decoding_undoes_encoding() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..150 {
        let value = format!("[{}]", some_value(&mut rng, 3));
        let json = value_of(&format!("jsonencode({value})"));
        for trip in [
            "jsondecode(jsonencode(@))",
            "yamldecode(yamlencode(@))",
            "jsondecode(base64decode(base64encode(jsonencode(@))))",
        ] {
            assert_eq!(
                value_of(&format!("jsonencode({})", trip.replace('@', &value))),
                json,
                "{trip}"
            );
        }
    }
}

#[test]
fn whole_numbers_compute_exactly_and_a_printed_number_reads_back() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..100 {
        let (a, b) = (i128::from(rng.i64(..)), i128::from(rng.i64(1..) >> rng.u8(..60) | 1));
        let computed =
            value_of(&format!("join(\" \", [{a} + {b}, {a} * {b}, {a} % {b}, floor({a} / {b})])"));
        assert_eq!(computed, format!("{} {} {} {}", a + b, a * b, a % b, a.div_euclid(b)));
        let quotient = Number::quotient(&a.into(), &b.into()).unwrap();
        let printed = Value::from(quotient.to_string()).to_number().unwrap();
        assert_eq!(Number::rounded(printed.exact()).unwrap(), quotient);
    }
}

/// Swaps values for odd ones to exercise the evaluator, and sometimes breaks the syntax too.
fn mutate(rng: &mut Rng, text: &str, literal: &regex::Regex) -> String {
    let odd_values: Vec<_> = ODD_VALUES.split_whitespace().collect();
    let mut text = text.to_owned();
    for _ in 0..rng.u8(1..4) {
        let places: Vec<_> = literal.find_iter(&text).map(|it| (it.start(), it.end())).collect();
        let anywhere = text.floor_char_boundary(rng.usize(..=text.len()));
        let (start, end) = rng.choice(places).unwrap_or((anywhere, anywhere));
        match rng.u8(..12) {
            0 => text.insert_str(anywhere, pick(rng, &ODD_TEXT)),
            1 => text
                .replace_range(anywhere..text.floor_char_boundary(anywhere + rng.usize(..30)), ""),
            2 | 3 => text.replace_range(start..end, &some_expression(rng)),
            _ => text.replace_range(start..end, pick(rng, &odd_values)),
        }
    }
    text
}

fn some_expression(rng: &mut Rng) -> String {
    let cases = EXPRESSIONS.lines().filter_map(|line| line.split_once(" = ")?.1.split_once('('));
    // bcrypt() is slow by design.
    let cases: Vec<_> = cases.map(|(_, it)| it).filter(|it| !it.contains("bcrypt")).collect();
    format!("({}", pick(rng, &cases))
}

#[test]
fn a_mutated_file_gives_a_job_or_an_error_with_a_place() {
    let cases = std::env::var("TRUEUP_FUZZ_CASES").map_or(1_000, |it| it.parse().unwrap());
    let literal =
        regex::Regex::new(r#""(?:[^"\\\n]|\\.)*"|\b\d+\b|\btrue\b|\[[^\[\]]*\]"#).unwrap();
    let check = |text: &str| {
        let mut file = read(text, 1);
        file.validate();
        if let JobFileContent::Broken | JobFileContent::Unparsable = file.content {
            assert!(file.diagnostics.iter().any(Diagnostic::is_error));
        }
        for Diagnostic { marks, .. } in &file.diagnostics {
            assert!(marks[0].span.start <= marks[0].file.text.len());
        }
    };
    let run = || {
        for seed in 0..cases {
            let mut rng = Rng::with_seed(seed);
            let text = if seed % 8 == 0 {
                pick(&mut rng, &JOBS).into()
            } else {
                some_expression(&mut rng)
            };
            let text = mutate(&mut rng, &text, &literal);
            let text = if seed % 8 == 0 { text } else { job_with(&format!("jsonencode({text})")) };
            assert!(
                catch_unwind(AssertUnwindSafe(|| check(&text))).is_ok(),
                "seed {seed}:\n{text}"
            );
        }
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(limits::STACK_BYTES);
        thread.spawn_scoped(scope, run).unwrap().join().unwrap();
    });
}

#[test]
fn fuzzed_job_files_do_no_harm() {
    let samples = [
        "expressions.nomad.hcl",
        "language.nomad.hcl",
        "batch.nomad.hcl",
        "hcl-in-json.nomad.json",
    ];
    let samples =
        samples.map(|it| std::fs::read_to_string(format!("testdata/jobspec/{it}")).unwrap());
    // Each setting of the samples also stands alone, where a mutation is likelier to be evaluated.
    let settings = samples.iter().flat_map(|it| it.lines()).filter_map(|it| it.split_once(" = "));
    let alone = Vec::from_iter(
        settings.map(|(_, value)| format!("locals {{\nx = {value}\n}}\njob \"a\" {{}}\n")),
    );
    crate::testing::fuzz::run(samples.iter().chain(&alone), |text| {
        let mut file = read(text, 0);
        file.validate();
        file.diagnostics.first().map(|it| it.message.clone()).unwrap_or_default()
    });
}
