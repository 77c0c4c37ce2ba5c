//! Seeded properties of the parser and the executor. `TRUEUP_FUZZ_SECONDS=N` keeps the two that
//! throw arbitrary templates at them going for that long.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::model::{Query, Time};

const CASES: &str = include_str!("../../../testdata/templates/cases.txt");
const BRACES: (&str, &str) = ("{{", "}}");

fn render_with(text: &str, delimiters: (&str, &str), answers: &QueryResults) -> Rendering {
    let interfaces = || vec![("eth0".to_owned(), [192, 168, 1, 2].into())];
    let inputs = TemplateInputs {
        answers,
        env: &|name| Some(name.to_lowercase()),
        interfaces: &interfaces,
        now: Time(1_000_000_000_123_456_789),
        error_on_missing_key: false,
    };
    render(text, delimiters, &inputs)
}

fn outcome(text: &str) -> RenderOutcome {
    render_with(text, BRACES, &QueryResults::new()).outcome
}

#[track_caller]
fn rendered(text: &str) -> String {
    match outcome(text) {
        RenderOutcome::Rendered(bytes) => String::from_utf8(bytes).unwrap(),
        other => panic!("{text}\ngives {other:?}"),
    }
}

fn quoted(text: impl AsRef<[u8]>) -> String {
    format::quote(text.as_ref(), '"', false)
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn awkward_text(rng: &mut Rng) -> String {
    let parts = [
        "a",
        " ",
        "word word word word word word ",
        "\n",
        "\t",
        "\"",
        "'",
        "\\",
        ": ",
        " #",
        "-",
        "}}",
        "é",
        "😀",
        "\u{1}",
        "1",
        ".5",
        "no",
        "null",
        "<",
        "$",
        "=",
        "[",
        "\u{2028}",
    ];
    (0..rng.usize(..7)).map(|_| pick(rng, &parts)).collect()
}

fn any_json(rng: &mut Rng, depth: u32) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => json!(pick(rng, &[None, Some(true), Some(false)])),
        1 => json!(rng.i16(..)),
        2 | 3 => json!(awkward_text(rng)),
        4 => (0..rng.u8(..4)).map(|_| any_json(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (awkward_text(rng), any_json(rng, depth - 1))).collect(),
    }
}

/// A program over integers, which can be written as a template and also run directly.
enum Statement {
    Text(&'static str),
    Dot,
    Total,
    AddDot,
    Shadow(Vec<Statement>),
    IfDotBelow(i64, Vec<Statement>, Vec<Statement>),
    With(i64, Vec<Statement>, Vec<Statement>),
    Range(i64, Vec<Statement>, Vec<Statement>),
    Break,
    Continue,
}

fn any_program(rng: &mut Rng, depth: u32, in_loop: bool) -> Vec<Statement> {
    let statement = |rng: &mut Rng| {
        let (number, choice) = (rng.i64(0..4), rng.u8(..if depth == 0 { 6 } else { 11 }));
        let mut body = |in_loop| any_program(rng, depth - 1, in_loop);
        match choice {
            0 => Statement::Dot,
            1 => Statement::Total,
            2 => Statement::AddDot,
            3 if in_loop => {
                if number < 2 {
                    Statement::Break
                } else {
                    Statement::Continue
                }
            }
            3..6 => Statement::Text(["a", "é", "}", "b c"][number as usize]),
            6 => Statement::Shadow(body(in_loop)),
            7 => Statement::IfDotBelow(number, body(in_loop), body(in_loop)),
            8 => Statement::With(number, body(in_loop), body(in_loop)),
            _ => Statement::Range(number, body(true), body(false)),
        }
    };
    (0..rng.u8(..5)).map(|_| statement(rng)).collect()
}

fn to_template(program: &[Statement], action: &mut impl FnMut(&str) -> String) -> String {
    let mut text = String::new();
    for statement in program {
        let (head, body, otherwise): (_, &[_], &[_]) = match statement {
            Statement::Shadow(body) => ("if $t := 100".into(), body, &[]),
            Statement::IfDotBelow(limit, a, b) => (format!("if (lt . {limit}) | not | not"), a, b),
            Statement::With(number, a, b) => (format!("with {number}"), a, b),
            Statement::Range(count, a, b) => (format!("range loop {count}"), a, b),
            simple => {
                text += &match simple {
                    Statement::Text(plain) => plain.to_string(),
                    Statement::Dot => action("."),
                    Statement::Total => action("$t | printf `%d`"),
                    Statement::AddDot => action("$t = add $t ."),
                    Statement::Break => action("break"),
                    _ => action("continue"),
                };
                continue;
            }
        };
        text += &[
            action(&head),
            to_template(body, action),
            action("else"),
            to_template(otherwise, action),
            action("end"),
        ]
        .concat();
    }
    text
}

/// Gives `Some(true)` for a break, and `Some(false)` for a continue.
fn run(program: &[Statement], dot: i64, total: &mut i64, out: &mut String) -> Option<bool> {
    program.iter().find_map(|statement| {
        match statement {
            Statement::Text(text) => *out += text,
            Statement::Dot => *out += &dot.to_string(),
            Statement::Total => *out += &total.to_string(),
            Statement::AddDot => *total += dot,
            Statement::Shadow(body) => return run(body, dot, &mut 100, out),
            Statement::IfDotBelow(limit, a, b) => {
                return run(if dot < *limit { a } else { b }, dot, total, out);
            }
            Statement::With(0, _, body) | Statement::Range(0, _, body) => {
                return run(body, dot, total, out);
            }
            Statement::With(number, body, _) => return run(body, *number, total, out),
            Statement::Range(count, body, _) => {
                _ = (0..*count).any(|it| run(body, it, total, out) == Some(true))
            }
            Statement::Break => return Some(true),
            Statement::Continue => return Some(false),
        }
        None
    })
}

#[test]
fn a_program_renders_what_running_it_gives_however_it_is_spelled() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let (program, mut expected) = (
            [Statement::Shadow(vec![Statement::With(1, any_program(rng, 3, false), vec![])])],
            String::new(),
        );
        run(&program, 0, &mut 0, &mut expected);
        let (left, right) = pick(rng, &[BRACES, ("[[", "]]"), ("<%", "%>"), ("«", "»")]);
        let text = to_template(&program, &mut |inside| match rng.u8(..4) {
            0 => format!("{left}{inside}{right}"),
            1 => format!(" \n{left}- {inside} -{right}\t"),
            2 => format!("{left}/* {right} */{right}{left}\n{inside}\r\n{right}"),
            _ => format!("{left} {inside} {right}"),
        });
        let found = render_with(&text, (left, right), &QueryResults::new()).outcome;
        assert_eq!(found, RenderOutcome::Rendered(expected.into()), "seed {seed}: {text}");
    }
}

#[test]
fn any_value_comes_back_from_each_encoding() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let bytes: Vec<u8> = (0..rng.u8(..20)).map(|_| rng.u8(..)).collect();
        let through_base64 = format!("{{{{ {} | base64Encode | base64Decode }}}}", quoted(&bytes));
        assert_eq!(outcome(&through_base64), RenderOutcome::Rendered(bytes));

        let text = awkward_text(rng);
        let line = rendered(&format!("A={{{{ toJSON {} }}}}", quoted(&text)));
        assert_eq!(parse_env_file(&line).unwrap()["A"], text);

        // `toYAML` trims its end, so a text of several lines must not come last.
        let value = json!([any_json(rng, 3), 0]);
        for steps in ["toJSONPretty | parseJSON", "toYAML | parseYAML"] {
            let text = rendered(&format!(
                "{{{{ parseJSON {} | {steps} | toJSON }}}}",
                quoted(value.to_string())
            ));
            assert_eq!(
                serde_json::from_str::<Value>(&text).unwrap(),
                value,
                "seed {seed}, {steps}"
            );
        }
    }
}

#[test]
fn a_time_is_formatted_by_example() {
    let layout = "Mon Monday Jan January 2 _2 002 1 06 2006 15 3 03:04:05.000 PM MST -07:00 Z07:00";
    assert_eq!(
        rendered(&format!("{{{{ timestamp `{layout}` }}}} {{{{ timestamp `unix` }}}}")),
        "Sun Sunday Sep September 9  9 252 9 01 2001 01 1 01:46:40.123 AM UTC +00:00 Z 1000000000"
    );
}

#[test]
fn a_runaway_template_is_stopped() {
    let deep = format!("{{{{ {}1{} }}}}", "(".repeat(10_000), ")".repeat(10_000));
    for (text, why) in [
        (deep.as_str(), "nests deeper"),
        (&"{{ if 1 }}".repeat(10_000), "nests deeper"),
        (
            r#"{{ define "a" }}{{ print (executeTemplate "a") }}{{ end }}{{ template "a" }}"#,
            "deeper than the limit",
        ),
        (
            r#"{{ $x := "ab" }}{{ range 99 }}{{ $x = printf "%s%s" $x $x }}{{ end }}"#,
            "over the limit",
        ),
        ("{{ $x := 1 }}{{ range 999 }}{{ $x = sprig_list $x }}{{ end }}", "nests deeper"),
        (r#"{{ $d := sprig_dict }}{{ sprig_set $d "d" $d }}"#, "nests deeper"),
        (
            concat!(
                r#"{{ $x := sprig_repeat 1000000 "a" }}"#,
                "{{ range 9999 }}{{ $_ := slice $x 0 0 }}{{ end }}"
            ),
            "more work",
        ),
        ("{{ loop 9999999999 }}", "over the limit"),
        ("{{ indent 9999999999 `a` }}", "over the limit"),
    ] {
        let found = outcome(text);
        assert!(
            matches!(&found, RenderOutcome::Failed(it) if it.contains(why)),
            "{text:.80}: {found:.200?}"
        );
    }
}

#[test]
fn all_that_is_needed_is_asked_for_at_once_but_vault_only_when_its_path_is_known() {
    let text =
        r#"{{ key "a" }}{{ range service "b" }}{{ end }}{{ secret (print "kv/" (key "a")) }}"#;
    let asked = |answers: &QueryResults| {
        Vec::from_iter(render_with(text, BRACES, answers).reads.iter().map(Query::to_string))
    };
    assert_eq!(asked(&QueryResults::new()), ["key a", "service b"]);

    let known = render_with(text, BRACES, &QueryResults::new()).reads.into_iter();
    let answers = known.map(|query| (query, Ok(json!([{"Value": "eA=="}])))).collect();
    assert_eq!(asked(&answers), ["key a", "service b", "Vault secret kv/x"]);
}

/// Asserts that no template panics, renders in two ways, or renders although `check` finds its
/// syntax wrong.
fn fuzz(quick_rounds: u64, template: impl Fn(&mut Rng) -> String) {
    let seconds = std::env::var("TRUEUP_FUZZ_SECONDS").map_or(0, |it| it.parse().unwrap());
    let until = Instant::now() + Duration::from_secs(seconds);
    let entry = json!({"Key": "a/b", "Value": "eA==", "Tags": ["t"], "Service": {"Tags": ["t"]}});
    let (mut rounds, mut done) = (0, 0);
    while rounds < quick_rounds || Instant::now() < until {
        let text = template(&mut Rng::with_seed(rounds));
        let attempt = || {
            let reads = render_with(&text, BRACES, &QueryResults::new()).reads.into_iter();
            let answer = |query: &Query| match query.subject.is_consul() {
                true => json!([entry]),
                false => json!({"Items": {"user": "u"}, "data": {"a": 1}}),
            };
            let answers = reads.map(|query| (query.clone(), Ok(answer(&query)))).collect();
            let [first, second] = [(); 2].map(|()| render_with(&text, BRACES, &answers));
            assert_eq!(first, second);
            let is_malformed = check(&text, BRACES)
                .is_err_and(|it| !matches!(it.kind, TemplateErrorKind::UnknownFunction(_)));
            assert!(!is_malformed || matches!(first.outcome, RenderOutcome::Failed(_)));
            matches!(first.outcome, RenderOutcome::Rendered(_))
        };
        done += u64::from(
            std::panic::catch_unwind(attempt).unwrap_or_else(|_| panic!("seed {rounds}: {text}")),
        );
        rounds += 1;
    }
    println!("{rounds} templates, of which {done} rendered");
    assert!(done > rounds / 20, "too few get past the first error to test anything");
}

#[test]
fn mangled_templates_do_no_harm() {
    let words: Vec<&str> = CASES.split_inclusive([' ', '"', '(', ')', '{', '}', '.']).collect();
    let actions: Vec<&str> = CASES.split_inclusive("}} ").collect();
    fuzz(1500, |rng| {
        let start = rng.usize(..actions.len() - 3);
        let mut text = actions[start..=start + rng.usize(..3)].concat();
        for _ in 0..rng.u8(1..4) {
            let from = text.floor_char_boundary(rng.usize(..=text.len()));
            let to = text.floor_char_boundary(from + rng.usize(..6));
            let new = [
                pick(rng, &words).to_owned(),
                rng.char(..).into(),
                rng.char(' '..'~').into(),
                String::new(),
            ];
            text.replace_range(from..to, &new[rng.usize(..4)]);
        }
        text
    });
}

fn any_expression(rng: &mut Rng, depth: u32) -> String {
    let constants = [
        "0",
        "1",
        "-1",
        "3",
        "9223372036854775807",
        "-9223372036854775808",
        "1.5",
        "1e308",
        "true",
        "nil",
        "$d",
        "$l",
        "`a`",
        "`a/b`",
        "``",
        "`%[1]*.*[9]d %08.400f %#q %-+9v`",
        "`2006.999 é,0`",
        "`{\"a\":[1]}`",
        "`a: &x [*x]`",
        "\"\\xff\"",
        "(nomadVar `a`)",
        "(nomadVar `a`).user",
        "(service `a`)",
        "(tree `a`)",
        "(nomadVar `a`).Metadata.CreateTime",
        "scratch",
    ];
    match rng.u8(..if depth == 0 { 3 } else { 6 }) {
        0 | 1 => pick(rng, &constants).into(),
        2 => quoted(awkward_text(rng)),
        _ => any_call(rng, depth - 1),
    }
}

fn any_call(rng: &mut Rng, depth: u32) -> String {
    static SIGNATURES: std::sync::LazyLock<Vec<(&str, std::ops::RangeInclusive<usize>)>> =
        std::sync::LazyLock::new(functions::signatures);
    let (name, arity) = rng.choice(&*SIGNATURES).unwrap();
    let count = rng.usize(*arity.start()..=(*arity.end()).min(4));
    format!("({name} {})", Vec::from_iter((0..count).map(|_| any_expression(rng, depth))).join(" "))
}

#[test]
fn no_arguments_make_a_function_panic() {
    fuzz(2500, |rng| {
        let depth = rng.u32(..3);
        format!(
            "{{{{ $l := sprig_list 1 `a` nil }}}}\
             {{{{ $d := sprig_dict `a` $l `m` sprig_dict }}}}{{{{ {} }}}}",
            any_call(rng, depth)
        )
    });
}

#[test]
fn fuzzed_templates_do_no_harm() {
    let templates =
        CASES.split("\n=== ").filter_map(|case| Some(case.split_once("\n--- gives")?.0));
    crate::testing::fuzz::run(templates, |text| match outcome(text) {
        RenderOutcome::Rendered(_) => String::new(),
        other => format!("{other:?}"),
    });
}

#[test]
fn fuzzed_env_files_do_no_harm() {
    let samples = [
        "A=1\nexport B = 'x y' # note\r\n",
        "# first\nC=\"a\\n\\u00e9\"b'c'#d\n",
        "\u{feff}D.e/f=ü",
    ];
    crate::testing::fuzz::run(samples, |text| {
        let cut = values_cut_by_comment(text).count();
        let parsed = parse_env_file(text);
        assert!(
            parsed
                .iter()
                .flatten()
                .all(|(name, value)| !name.contains('=') && !value.contains('\0'))
        );
        format!("{} {:?}", "c".repeat(cut.min(3)), parsed.map(|it| "v".repeat(it.len().min(8))))
    });
}

#[test]
fn an_env_file_may_have_a_byte_order_mark_but_no_comment_that_hides_its_lines() {
    assert_eq!(parse_env_file("\u{feff}A=1\r\n").unwrap()["A"], "1");
    assert!(parse_env_file("# first\rA=1\r").unwrap_err().contains("CR alone"));
    let cut = values_cut_by_comment("A=x#y\nB=x # note\nC='x#y'\nD={{ .d }}#");
    assert_eq!(Vec::from_iter(cut), ["A"]);
}

#[test]
fn classes_in_a_regular_expression_are_ascii() {
    let text = r#"{{ regexMatch `^[\w-]{1,63}$` "web-1" }} {{ regexMatch `^\w+$` "Zürich" }}"#;
    assert_eq!(rendered(text), "true false");
}
