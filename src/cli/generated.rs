//! Makes `completions/` and `man/` from the command line's definition, and checks its help.
//!
//! `TRUEUP_REGENERATE=1 cargo test --lib generated` writes them anew.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use clap::{Command, CommandFactory, Parser};
use clap_mangen::Man;

use super::Cli;
use super::completions::{Shell, script};
use super::exit::Exit;

/// When the pages were last revised. A man page must have a date.
const DATE: &str = "2026-12-25";
const WRITTEN_BY_HAND: &str = "man/trueup.hcl.5";

/// Each exit code comes with flags, and is listed for the commands that have one of them. A code
/// without flags is listed for every command.
const EXITS: [(Exit, &str, &str); 11] = [
    (Exit::Done, "", "Done."),
    (Exit::Unexpected, "", "An unexpected error."),
    (Exit::ChangesPending, "detailed-exitcode", "Changes are pending, with --detailed-exitcode."),
    (
        Exit::Invalid,
        "",
        "Invalid input: usage, a job file, settings, or a feature that the target cannot run.",
    ),
    (Exit::Unplaced, "placement-timeout detailed-exitcode", "A job cannot be placed."),
    (
        Exit::JobFailed,
        "placement-timeout",
        "A job failed: its pull, start, health or batch result.",
    ),
    (Exit::TimedOut, "timeout", "The time-out ran out."),
    (
        Exit::Unreachable,
        "data-dir ref",
        "The cluster, the git source or the git host is unreachable, or refused access.",
    ),
    (
        Exit::Refused,
        "placement-timeout ref",
        "A guard refused: a stale plan, an older commit, another owner, a mass prune, \
         a held spec or a bad signature.",
    ),
    (Exit::AwaitsPromotion, "placement-timeout", "A canary is healthy and awaits promotion."),
    (Exit::Interrupted, "", "Interrupted."),
];

const VARIABLES: [(&str, &str, &str); 15] = [
    ("TRUEUP_ADDR, NOMAD_ADDR", "address", "The target, where no flag names one."),
    (
        "TRUEUP_TOKEN, NOMAD_TOKEN",
        "address",
        "The token. It is sent only to an address from a flag or a variable.",
    ),
    (
        "TRUEUP_CACERT, NOMAD_CACERT, NOMAD_CLIENT_CERT, NOMAD_CLIENT_KEY",
        "address",
        "PEM files: the target's authority, and a client certificate with its key.",
    ),
    ("CI", "address", "When set, the embedded agent must be asked for by a flag or a variable."),
    ("TRUEUP_DATA_DIR", "data-dir", "The embedded agent's folder."),
    ("NOMAD_NAMESPACE", "ref namespace", "The namespace of a job that names none."),
    ("NOMAD_VAR_name", "var", "A value for the variable of that name."),
    (
        "GITHUB_TOKEN, GITLAB_TOKEN, GITEA_TOKEN",
        "comment commit-status",
        "The token for comments and commit statuses.",
    ),
    (
        "TRUEUP_FORGE, TRUEUP_FORGE_URL, TRUEUP_FORGE_REPOSITORY, TRUEUP_FORGE_TOKEN",
        "comment commit-status",
        "The git host's kind, API, repository and token, where a CI run's own variables \
         do not give them.",
    ),
    ("TRUEUP_PULL_REQUEST", "comment", "The number of the pull request to comment on."),
    (
        "GITHUB_ACTIONS, GITHUB_STEP_SUMMARY",
        "adopt",
        "Errors become annotations, and the plan goes to the step summary.",
    ),
    ("TRUEUP_ALLOWED_SIGNERS", "allowed-signers", "A file of the SSH keys that may sign commits."),
    (
        "TRUEUP_WEBHOOK_SECRET, TRUEUP_NOTIFY_URL",
        "webhook-listen",
        "The secret of a watcher's webhook, and where it posts outcomes.",
    ),
    ("https_proxy, http_proxy, all_proxy, no_proxy", "address ref", "The proxy, as for curl."),
    ("NO_COLOR", "", "Turns colour off."),
];

const FILES: [(&str, &str, &str); 5] = [
    ("trueup.hcl", "env", "The source's settings, at its root."),
    (
        "~/.local/state/trueup",
        "data-dir",
        "The default data folder; for root it is /var/lib/trueup.",
    ),
    ("agent.hcl", "data-dir", "In the data folder: the agent's settings."),
    ("agent.sock", "data-dir", "In the data folder: the agent's API."),
    ("agent.log", "data-dir", "In the data folder: the log of an agent in the background."),
];

fn commands() -> Vec<Command> {
    let mut root = Cli::command().version(env!("CARGO_PKG_VERSION")).disable_help_subcommand(true);
    root.build();
    let (mut all, mut next) = (vec![root], 0);
    while let Some(command) = all.get(next).cloned() {
        all.extend(command.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
        next += 1;
    }
    all
}

fn page_name(command: &Command) -> &str {
    command.get_display_name().unwrap_or(command.get_name())
}

/// The commands at the end of `--help`.
fn examples(command: &Command) -> Vec<String> {
    let ending =
        command.get_after_long_help().or(command.get_after_help()).map(ToString::to_string);
    let lines =
        ending.iter().flat_map(|text| text.lines()).skip_while(|it| !it.starts_with("Example"));
    lines.skip(1).map(|line| line.trim().to_owned()).filter(|line| !line.is_empty()).collect()
}

fn has_any(command: &Command, flags: &str) -> bool {
    let mut own = command.get_arguments().filter_map(|arg| arg.get_long());
    flags.is_empty()
        || own.any(|flag| flags.split(' ').any(|it| it == flag))
        || command.get_subcommands().any(|it| has_any(it, flags))
}

fn roff(text: &str) -> String {
    text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq")
}

fn man_page(command: &Command) -> String {
    let name = page_name(command);
    let (man, mut body) = (Man::new(command.clone()), Vec::new());
    man.render_name_section(&mut body).unwrap();
    man.render_synopsis_section(&mut body).unwrap();
    man.render_description_section(&mut body).unwrap();
    man.render_options_section(&mut body).unwrap();
    if command.has_subcommands() {
        man.render_subcommands_section(&mut body).unwrap();
    }
    let mut text = String::from_utf8(body).unwrap();
    let codes = EXITS.map(|(exit, ..)| exit.code().to_string());
    let exits =
        Vec::from_iter(EXITS.iter().zip(&codes).map(|(it, code)| (code.as_str(), it.1, it.2)));
    for (heading, entries) in
        [("ENVIRONMENT", &VARIABLES[..]), ("FILES", &FILES), ("EXIT STATUS", &exits)]
    {
        let entries = entries.iter().filter(|(_, flags, _)| has_any(command, flags));
        let list = String::from_iter(
            entries.map(|(term, _, words)| format!(".TP\n.B {term}\n{}\n", roff(words))),
        );
        if !list.is_empty() {
            text += &format!(".SH {heading}\n{list}");
        }
    }
    let mut page =
        format!(".TH {} 1 {DATE} \"trueup {}\"\n", name.to_uppercase(), env!("CARGO_PKG_VERSION"));
    page += &tidy(&text);
    page +=
        &format!(".SH EXAMPLES\n.nf\n{}\n.fi\n.SH SEE ALSO\n", roff(&examples(command).join("\n")));
    page + if name == "trueup" { "" } else { ".BR trueup (1),\n" } + ".BR trueup.hcl (5)\n"
}

/// Formats a page as `mandoc -T lint` asks: short lines, and no break where there is one already.
fn tidy(text: &str) -> String {
    let text = text.replace("\\*(Aq", "\\(aq");
    let is_preamble = |line: &str| line.starts_with(".ie ") || line.starts_with(".el ");
    let mut lines: Vec<String> = Vec::new();
    for line in text.lines().map(str::trim_end).filter(|it| !it.is_empty() && !is_preamble(it)) {
        let previous = lines.last().cloned().unwrap_or_default();
        if previous == ".br" && line.starts_with('.') {
            lines.pop();
        }
        if line.starts_with('.') || previous == ".TP" {
            lines.push(line.to_owned());
            continue;
        }
        lines.push(String::new());
        for word in line.split(' ') {
            let last = lines.last_mut().unwrap();
            match last.len() {
                0 => *last += word,
                length if length + word.len() < 78 => *last += &format!(" {word}"),
                _ => {
                    lines.push(format!("{}{word}", if word.starts_with('.') { "\\&" } else { "" }))
                }
            }
        }
    }
    lines.join("\n") + "\n"
}

#[test]
fn completions_and_man_pages_are_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let scripts =
        [(Shell::Bash, "trueup.bash"), (Shell::Zsh, "_trueup"), (Shell::Fish, "trueup.fish")];
    let mut wanted =
        BTreeMap::from(scripts.map(|(shell, name)| (format!("completions/{name}"), script(shell))));
    wanted.extend(commands().iter().map(|it| (format!("man/{}.1", page_name(it)), man_page(it))));
    let mut paths = Vec::from_iter(wanted.keys().cloned());
    for folder in ["completions", "man"] {
        let entries = fs::read_dir(root.join(folder)).into_iter().flatten().flatten();
        paths.extend(entries.map(|it| format!("{folder}/{}", it.file_name().to_string_lossy())));
    }
    paths.sort();
    paths.dedup();
    paths.retain(|path| {
        path != WRITTEN_BY_HAND
            && fs::read_to_string(root.join(path)).ok().as_ref() != wanted.get(path)
    });
    if std::env::var_os("TRUEUP_REGENERATE").is_some() {
        for path in paths.drain(..) {
            fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
            match wanted.get(&path) {
                Some(text) => fs::write(root.join(path), text).unwrap(),
                None => fs::remove_file(root.join(path)).unwrap(),
            }
        }
    }
    assert!(paths.is_empty(), "stale: {paths:?}; run this test with TRUEUP_REGENERATE=1");
}

#[test]
fn every_help_ends_with_an_example_that_parses() {
    let mut faults = Vec::new();
    for command in commands() {
        let name = page_name(&command);
        let examples = examples(&command);
        let calls =
            Vec::from_iter(examples.iter().filter_map(|it| Some(&it[it.find("trueup ")?..])));
        if calls.is_empty() {
            faults.push(format!("{name} has no example"));
        }
        for call in calls {
            let call = call.split(['|', ')', '>', '<', '#']).next().unwrap();
            // What is in quotes is one word.
            let quoted = call.split(['\'', '"']).enumerate();
            let call = String::from_iter(
                quoted.map(|(nth, it)| if nth % 2 == 1 { it.replace(' ', "_") } else { it.into() }),
            );
            faults.extend(
                Cli::try_parse_from(call.split_whitespace())
                    .err()
                    .map(|it| format!("{name}: {it}")),
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
