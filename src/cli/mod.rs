//! The command line: a file for each command. Only this module prints or exits.

mod diagnostics;
mod exit;
mod output;
mod render;
mod source_args;
mod validate;

use std::process::ExitCode;

use clap::{ColorChoice, Parser, Subcommand};

use exit::{Exit, Failure};

/// Makes a cluster match a git repository of Nomad job files
#[derive(Parser)]
#[command(name = "trueup", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,

    /// Say more, such as why a file was passed over
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    Validate(validate::Args),
    Render(render::Args),
}

pub fn run() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { Exit::Invalid } else { Exit::Done }.into();
        }
    };
    output::choose_colors(cli.color);
    let outcome = match cli.command {
        Command::Validate(args) => validate::run(args, cli.verbose),
        Command::Render(args) => render::run(args, cli.verbose),
    };
    outcome.unwrap_or_else(report).into()
}

fn report(failure: Failure) -> Exit {
    output::note(&format!("error: {}", failure.message));
    if let Some(hint) = failure.hint {
        output::note(&format!("  hint: {hint}"));
    }
    failure.exit
}
