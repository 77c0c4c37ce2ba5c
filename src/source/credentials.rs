//! What to offer a git server that asks who we are: each candidate once, and never a prompt.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Instant;

use git2::{Cred, CredentialType, ErrorClass, ErrorCode};
use rustix::process::{Pid, Signal, kill_process_group};

use super::url::GitUrl;

const TOKEN_VARIABLE: &str = "TRUEUP_GIT_TOKEN";
const KEY_FILES: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];

enum Candidate {
    Agent,
    Key(PathBuf),
    Token(String),
    Helper,
}

pub struct Credentials<'a> {
    url: Option<GitUrl<'a>>,
    deadline: Instant,
    candidates: std::vec::IntoIter<Candidate>,
}

impl<'a> Credentials<'a> {
    pub fn new(location: &'a str, deadline: Instant) -> Self {
        let url = GitUrl::parse(location);
        let mut candidates = Vec::new();
        if let Some(url) = url.filter(is_http) {
            let is_private = url.scheme == Some("https")
                || matches!(url.host(), "localhost" | "127.0.0.1" | "[::1]");
            let token =
                std::env::var(TOKEN_VARIABLE).ok().filter(|token| is_private && !token.is_empty());
            candidates.extend(token.map(Candidate::Token));
            candidates.push(Candidate::Helper);
        } else {
            candidates.extend(std::env::var_os("SSH_AUTH_SOCK").map(|_| Candidate::Agent));
            let keys = std::env::home_dir()
                .into_iter()
                .flat_map(|home| KEY_FILES.map(|it| home.join(".ssh").join(it)));
            candidates.extend(keys.filter(|key| key.is_file()).map(Candidate::Key));
        }
        Self { url, deadline, candidates: candidates.into_iter() }
    }

    /// libgit2 asks again after each refusal, for as long as it gets an answer.
    pub fn next(
        &mut self,
        user: Option<&str>,
        allowed: CredentialType,
    ) -> Result<Cred, git2::Error> {
        if allowed == CredentialType::USERNAME {
            return Cred::username("git");
        }
        while let Some(candidate) = self.candidates.next() {
            return match candidate {
                Candidate::Agent => Cred::ssh_key_from_agent(user.unwrap_or("git")),
                Candidate::Key(path) => Cred::ssh_key(user.unwrap_or("git"), None, &path, None),
                Candidate::Token(token) => {
                    Cred::userpass_plaintext(user.unwrap_or("x-access-token"), &token)
                }
                Candidate::Helper => match self.ask_helper() {
                    Some((user, password)) => Cred::userpass_plaintext(&user, &password),
                    None => continue,
                },
            };
        }
        let remedy = match self.url.filter(is_http) {
            Some(_) => {
                format!("set {TOKEN_VARIABLE} (sent over HTTPS only) or a git credential helper")
            }
            None => "add a key that the server knows to the SSH agent".to_owned(),
        };
        Err(git2::Error::new(
            ErrorCode::Auth,
            ErrorClass::Callback,
            format!("access was refused; {remedy}"),
        ))
    }

    /// Through git itself, since git2's own way can neither forbid a prompt nor end a stuck helper.
    fn ask_helper(&self) -> Option<(String, String)> {
        let GitUrl { scheme, authority, path, .. } = self.url?;
        let question = format!("url={}://{authority}{path}", scheme?);
        let mut git = Command::new("git")
            .args(["-c", "credential.interactive=false", "credential", "fill"])
            .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", ""), ("GCM_INTERACTIVE", "never")])
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .ok()?;
        let (mut input, mut output) = (git.stdin.take()?, git.stdout.take()?);
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut answer = String::new();
            let _ = writeln!(input, "{}\n", question.replace('\n', ""));
            drop(input);
            sender.send(output.read_to_string(&mut answer).map(|_| answer))
        });
        // Half of what is left, so that the helper is gone before the fetch's deadline ends us.
        let answer =
            receiver.recv_timeout(self.deadline.saturating_duration_since(Instant::now()) / 2);
        if answer.is_err() {
            let _ = kill_process_group(Pid::from_child(&git), Signal::KILL);
        }
        let _ = git.wait();
        let answer = answer.ok()?.ok()?;
        let field =
            |name| answer.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
        Some((field("username=")?, field("password=")?))
    }
}

fn is_http(url: &GitUrl) -> bool {
    matches!(url.scheme, Some("http" | "https"))
}
