//! Secrets and awkward text are planted in a job's strings. No secret may appear in a plan, and no
//! text may be read as markup or as a command.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::support::shop::shop;
use crate::support::text::assert_is_inert;

/// A job with the settings that take free text. `@@` marks where text is planted.
const JOB: &str =
    include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/plans/every-string.nomad.txt"));

/// Each ends in `zz`, so that it can be found in the output.
const AWKWARD: [&str; 20] = [
    "`zz",
    "```zz",
    "\n```\nzz",
    "\n````\n</details>zz",
    "<b>zz",
    "</code></summary><img src=x>zz",
    "@zz",
    "a|zz",
    "\\|zz",
    "\u{1b}[2Jzz",
    "\n::error::zz",
    "##[error]zz",
    "\r::add-mask::zz",
    "[a](http://localhost)zz",
    "\n/merge zz",
    "<!--zz",
    "**zz",
    "\u{202e}zz",
    "&lt;zz",
    "\"\\zz",
];

/// Asserts that the planted text is all inside code, and that the only markup is the plan's own.
fn assert_stays_text(markdown: &str) {
    let own_tags = ["details", "details open", "/details", "summary", "/summary", "code", "/code"];
    let (mut in_code, mut depth, mut cells) = (false, 0, 0);
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => in_code = true,
            Event::End(TagEnd::CodeBlock) => in_code = false,
            Event::Html(html) | Event::InlineHtml(html) => {
                for (tag, text) in html.split('<').skip(1).map(|it| it.split_once('>').unwrap()) {
                    assert!(own_tags.contains(&tag), "<{tag}> in:\n{markdown}");
                    depth += i32::from(tag.starts_with("details")) - i32::from(tag == "/details");
                    in_code = tag == "code";
                    assert!(in_code || !text.contains("zz"), "{text:?} in:\n{markdown}");
                }
            }
            Event::Text(text) => {
                assert!(in_code || !text.contains("zz"), "{text:?} in:\n{markdown}")
            }
            Event::Start(Tag::Link { .. } | Tag::Image { .. }) => panic!("a link in:\n{markdown}"),
            Event::Start(Tag::TableRow) => cells += 1,
            _ => {}
        }
    }
    assert_eq!((depth, in_code), (0, false), "{markdown}");
    let rows = markdown.lines().filter(|line| line.starts_with("| ") && !line.starts_with("| Job"));
    assert_eq!(rows.filter(|row| row.matches('|').count() == 7).count(), cells, "{markdown}");
    assert!(!markdown.lines().any(|line| line.starts_with('/')), "{markdown}");
}

fn planted(name: &str, mut plant: impl FnMut() -> String) -> String {
    let mut parts = JOB.split("@@");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| text + &plant() + part).replace("NAME", name)
}

fn in_hcl(text: &str) -> String {
    text.chars()
        .map(
            |c| {
                if c.is_ascii_alphanumeric() {
                    c.into()
                } else {
                    format!("\\u{:04x}", u32::from(c))
                }
            },
        )
        .collect()
}

/// `TRUEUP_SEEDS=200` runs more seeds.
#[test]
fn no_marker_leaks_and_no_text_breaks_out() {
    let seeds = std::env::var("TRUEUP_SEEDS").map_or(3, |it| it.parse().unwrap());
    for seed in 0..seeds {
        let (mut random, mut sandbox) = (fastrand::Rng::with_seed(seed), shop());
        let awkward = |random: &mut fastrand::Rng| AWKWARD[random.usize(..AWKWARD.len())];
        let secrets = [
            "${var.hidden}",
            "${upper(var.hidden)}",
            "${substr(var.hidden, 0, 7)}",
            " x://u:marker-url@h ",
        ];
        let mut plant = || {
            let text = in_hcl(awkward(&mut random));
            format!(
                "{text}{}",
                random.choice(secrets).filter(|_| random.bool()).unwrap_or_default()
            )
        };
        let file = |name: &str| {
            format!("{name}{}.nomad.hcl", ["`zz", "|zz", "<b>zz", "@zz"][seed as usize % 4])
        };
        let job = |name: &str| {
            format!(
                "{name}{}",
                in_hcl(&AWKWARD[(seed as usize * 7 + name.len()) % AWKWARD.len()].replace(' ', ""))
            )
        };
        for name in ["changed", "gone"] {
            sandbox.write(&file(name), &planted(&job(name), &mut plant));
        }
        sandbox.commit("Start");
        sandbox.remove(&file("gone"));
        for name in ["changed", "added"] {
            sandbox.write(&file(name), &planted(&job(name), &mut plant));
        }
        sandbox.set_env("NOMAD_VAR_hidden", format!("marker{}", awkward(&mut random)));

        for format in ["text", "json", "markdown"] {
            let args = ["plan", "--base", "HEAD", "--format", format, "--max-bytes", "900000"];
            let result = sandbox
                .ok(&args)
                .says("zz")
                .says("(sensitive)")
                .never_says("marker")
                .never_says("MARKER");
            assert_is_inert(&result.output());
            match format {
                "markdown" => assert_stays_text(&result.stdout),
                "json" => assert_eq!(result.json()["changes"].as_array().map(Vec::len), Some(3)),
                _ => assert_eq!(
                    result
                        .stdout
                        .lines()
                        .filter(|it| !it.is_empty() && !it.starts_with(' '))
                        .count(),
                    4
                ),
            }
        }
    }
}

#[test]
fn render_prints_a_workflow_command_escaped_and_with_its_value() {
    let sandbox = trueup::testing::Sandbox::new();
    sandbox.put(trueup::testing::jobs::service("web", "1").task("env { A = \"##[error]x\" }"));
    let rendered = sandbox.ok(&["render", "web.nomad.hcl"]).never_says("##[").json();
    assert_eq!(rendered["Job"]["TaskGroups"][0]["Tasks"][0]["Env"]["A"], "##[error]x");
}
