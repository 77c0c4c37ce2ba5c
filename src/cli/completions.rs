//! `trueup completions`, and the answers that its scripts ask for at each press of Tab.

use std::path::Path;
use std::time::Duration;

use clap::{Arg, Command, Parser, ValueHint};
use clap_complete::env::{Bash, EnvCompleter, Fish, Zsh};
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};

use super::cluster_args::ClusterArgs;
use super::exit::Exit;
use super::output;
use crate::api::client::Client;
use crate::gitops::plan::shell_quote;
use crate::host::read_text;

/// The scripts set it to their shell's name.
const SHELL_VARIABLE: &str = "TRUEUP_COMPLETE";
/// The scripts set it to the index of the word that is being completed.
const CURSOR_VARIABLE: &str = "_CLAP_COMPLETE_INDEX";
/// This is short, because somebody is waiting at a prompt.
const TARGET_TIMEOUT: Duration = Duration::from_secs(1);
const TARGET_FLAGS: [&str; 3] = ["--address", "--data-dir", "--env"];

/// clap's script for bash would insert a file's name as it is, so `$(…)` in it would run. Told that
/// they are file names, bash quotes them. A word that it has quoted must be unquoted for the next Tab.
const BASH_EDITS: [(&str, &str); 2] = [
    (r#"words[COMP_CWORD]="$2""#, r#"words[COMP_CWORD]="${2//\\/}""#),
    (
        "        compopt -o nospace\n    fi\n",
        "        compopt -o nospace\n    fi\n    \
         if [[ \"${COMPREPLY[*]-}\" == *[^[:alnum:]_./:=@+,$IFS-]* ]]; then\n        \
         compopt -o filenames\n    fi\n",
    ),
];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

/// Print a completion script for a shell
///
/// It completes commands and flags, and the names of jobs, environments and nodes.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(trueup completions bash)")]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: &Args) -> Exit {
    output::result(&script(args.shell));
    Exit::Done
}

pub fn script(shell: Shell) -> String {
    // When zsh loads the file from `fpath`, it runs it as the first completion, so it must complete
    // too.
    let first_call = "if [[ $funcstack[1] == _trueup ]]; then _clap_dynamic_completer_trueup; fi\n";
    let (shell, ending): (&dyn EnvCompleter, _) = match shell {
        Shell::Bash => (&Bash, ""),
        Shell::Zsh => (&Zsh, first_call),
        Shell::Fish => (&Fish, ""),
    };
    let mut script = Vec::new();
    let _ = shell.write_registration(SHELL_VARIABLE, "trueup", "trueup", "trueup", &mut script);
    let script = String::from_utf8_lossy(&script);
    let script =
        BASH_EDITS.iter().fold(script.into_owned(), |it, (old, new)| it.replacen(old, new, 1));
    format!("{}\n{ending}", script.trim())
}

/// Prints the completions of `command` if a script has started this process, and returns whether
/// one has. The process must have no other thread yet.
pub fn answer_if_asked(command: fn() -> Command) -> bool {
    if std::env::var_os(SHELL_VARIABLE).is_none_or(|shell| shell.is_empty()) {
        return false;
    }
    // No error may be written into the line that is being typed.
    if let Ok(nowhere) = std::fs::File::options().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stderr(nowhere);
    }
    let completer = CompleteEnv::with_factory(|| with_names(command())).var(SHELL_VARIABLE);
    let mut args = Vec::from_iter(std::env::args_os().map(|it| it.to_string_lossy().into_owned()));
    let cursor = std::env::var(CURSOR_VARIABLE).ok().and_then(|index| index.parse::<usize>().ok());
    if let Some(cursor) = cursor.filter(|&cursor| cursor < args.len().saturating_sub(2)) {
        let before = rejoined(args.drain(2..2 + cursor));
        // SAFETY: there is no other thread to read the environment.
        unsafe { std::env::set_var(CURSOR_VARIABLE, before.len().to_string()) };
        args.splice(2..2, before);
    }
    let _ = completer.try_complete(args, std::env::current_dir().ok().as_deref());
    true
}

/// Gives each argument a completer, which is chosen by the argument's name in `--help`.
fn with_names(command: Command) -> Command {
    let complete = |arg: Arg| {
        let name = arg.get_value_names().and_then(|names| names.first()).map(ToString::to_string);
        let names: fn() -> Vec<String> = match (arg.get_long(), name.as_deref()) {
            (_, Some("SOURCE")) => return arg.value_hint(ValueHint::AnyPath),
            (_, Some("FILE")) => return arg.value_hint(ValueHint::FilePath),
            (Some("env"), _) => environments,
            (_, Some("JOB")) => || query_target(jobs),
            (_, Some("NODE")) => || query_target(nodes),

            _ => return arg,
        };
        // Bash inserts a name as it is, so one that it would interpret is not offered.
        let plain = move || names().into_iter().filter(|name| shell_quote(name) == *name);
        arg.add(ArgValueCandidates::new(move || plain().map(CompletionCandidate::new).collect()))
    };
    command.mut_args(complete).mut_subcommands(with_names)
}

fn typed_words() -> Vec<String> {
    rejoined(std::env::args_os().skip(2).map(|word| word.to_string_lossy().into_owned()))
}

/// Bash splits words at `:` and `=`, and this joins them again. A flag's value is left as a word of
/// its own, which means the same.
fn rejoined(words: impl Iterator<Item = String>) -> Vec<String> {
    words.fold(Vec::new(), |mut words: Vec<String>, word| {
        match words.last_mut() {
            Some(last) if word == "=" && last.starts_with("--") => {}
            Some(last) if ["=", ":"].contains(&&*word) || last.ends_with(['=', ':']) => {
                *last += &word
            }
            _ => words.push(word),
        }
        words
    })
}

/// The environments of the `trueup.hcl` in a folder that has been typed, or else in the current
/// one.
fn environments() -> Vec<String> {
    let folders = typed_words().into_iter().filter(|word| !word.is_empty()).chain([".".to_owned()]);
    let mut texts = folders.filter_map(|it| read_text(Path::new(&it).join("trueup.hcl")).ok());
    let settings = texts.next().and_then(|text| hcl::parse(&text).ok()).unwrap_or_default();
    let blocks = settings.blocks().filter(|block| block.identifier() == "environment");
    blocks.filter_map(|block| Some(block.labels().first()?.as_str().to_owned())).collect()
}

async fn jobs(client: &Client) -> Option<Vec<String>> {
    Some(client.jobs().await.ok()?.iter().map(|job| job.key().to_string()).collect())
}

async fn nodes(client: &Client) -> Option<Vec<String>> {
    Some(client.node_summaries().await.ok()?.into_iter().map(|node| node.name).collect())
}

/// The target is the one that the command being typed would use. No agent is started for this.
fn query_target(ask: impl AsyncFnOnce(&Client) -> Option<Vec<String>>) -> Vec<String> {
    #[derive(Parser)]
    struct Typed {
        #[command(flatten)]
        cluster: ClusterArgs,
    }
    let words = typed_words();
    let is_about_target = |nth: usize| {
        let flag = words[nth].split('=').next().unwrap_or_default();
        nth == 0
            || flag == "--local"
            || TARGET_FLAGS.contains(&flag)
            || TARGET_FLAGS.contains(&&*words[nth - 1])
    };
    let kept = (0..words.len()).filter(|&nth| is_about_target(nth)).map(|nth| &words[nth]);
    let answer = || {
        let typed = Typed::try_parse_from(kept).ok()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        let asked = async { ask(&typed.cluster.connect().await.ok()?.client).await };
        let answer = runtime.block_on(async { tokio::time::timeout(TARGET_TIMEOUT, asked).await });
        runtime.shutdown_background();
        answer.ok()?
    };
    answer().unwrap_or_default()
}
