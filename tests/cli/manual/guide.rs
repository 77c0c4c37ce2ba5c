//! Runs the commands of a guide as its reader would.

use std::path::Path;
use std::process::Command;

use trueup::testing::{Background, CommandOutput, binary};

/// Runs the commands under one heading in `shell`, after the exports of the guide's first line.
#[track_caller]
pub fn follow(mut shell: Command, guide: &str, heading: &str) -> CommandOutput {
    fn commands(section: &str) -> &str {
        section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0
    }
    let exports =
        commands(guide).lines().next().filter(|it| it.starts_with("export")).unwrap_or_default();
    let section = guide.split_once(&format!("## {heading}\n")).unwrap().1;
    let folder = Path::new(binary()).parent().unwrap().display();
    shell.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    shell
        .env("SOPS_DISABLE_VERSION_CHECK", "1")
        .args(["-ec", &format!("{exports}\n{}", commands(section))]);
    Background::start(&mut shell).finish().exits(0)
}
