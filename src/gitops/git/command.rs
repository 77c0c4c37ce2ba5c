//! Runs `git` in a checkout. It is the program that made the checkout, so it knows its logins, proxies and
//! signing keys.

use std::path::Path;
use std::process::Stdio;

use crate::gitops::source::{GitUrl, Origin, Source};
use crate::model::MASK;

const TOKEN_VARIABLE: &str = "TRUEUP_PUSH_TOKEN";
const MAX_QUOTED_CHARS: usize = 600;

#[derive(Default)]
pub struct GitCommand {
    /// Settings such as `user.name=trueup`.
    pub settings: Vec<String>,
    token: Option<String>,
}

impl GitCommand {
    /// Offers the token to this one server, if git finds no login of its own.
    pub fn offer_token(&mut self, url: &str, token: String) {
        let server = GitUrl::parse(url)
            .filter(|it| !it.is_ssh() && Origin::of(url).is_some_and(|it| it.is_secure()));
        let Some(GitUrl { scheme: Some(scheme), authority, .. }) = server else { return };
        let answer =
            format!("printf 'username=x-access-token\\npassword=%s\\n' \"${TOKEN_VARIABLE}\"");
        self.settings.push(format!(
            "credential.{scheme}://{authority}.helper=!f() {{ if [ \"$1\" = get ]; then {answer}; fi; }}; f"
        ));
        self.token = Some(token);
    }

    /// Returns what it prints, or why it failed.
    pub async fn run(&self, folder: &Path, args: &[&str]) -> Result<String, String> {
        let mut git = tokio::process::Command::new("git");
        git.args(self.settings.iter().flat_map(|it| ["-c", it])).args(args).current_dir(folder);
        git.env("GIT_TERMINAL_PROMPT", "0").envs(self.token.iter().map(|it| (TOKEN_VARIABLE, it)));
        let (name, limit) = (args.first().unwrap_or(&""), Source::DEFAULT_FETCH_TIMEOUT);
        let output = tokio::time::timeout(
            limit.to_std(),
            git.stdin(Stdio::null()).kill_on_drop(true).output(),
        )
        .await
        .map_err(|_| format!("`git {name}` did not end within {limit}"))?
        .map_err(|error| format!("cannot run git: {error}"))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let words =
            said.lines().filter(|it| !it.starts_with("hint:")).flat_map(str::split_whitespace);
        let said = Vec::from_iter(words.map(without_login)).join(" ");
        let said = self.token.iter().fold(said, |text, token| text.replace(token, MASK));
        Err(format!(
            "`git {name}` failed: {}",
            String::from_iter(said.chars().take(MAX_QUOTED_CHARS))
        ))
    }
}

fn without_login(word: &str) -> String {
    let parts =
        word.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1)));
    parts.map_or(word.to_owned(), |(scheme, rest)| format!("{scheme}://{rest}"))
}
