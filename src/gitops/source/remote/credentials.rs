//! What to offer a git server that asks who we are: each candidate once, and never a prompt.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use git2::{Config, Cred, CredentialType, ErrorClass, ErrorCode};
use percent_encoding::percent_decode_str;

use super::request::Request;
use crate::gitops::source::url::{self, GitUrl, Origin};

const TOKEN: &str = "TRUEUP_GIT_TOKEN";
const TOKEN_FILE: &str = "TRUEUP_GIT_TOKEN_FILE";
const KEY: &str = "TRUEUP_GIT_SSH_KEY";
const USUAL_KEYS: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];

#[derive(Clone, Copy)]
enum Candidate {
    /// What the user wrote into the source's URL, for a submodule on the same server.
    InNamedUrl,
    Token,
    Helper,
    NamedKey,
    Agent,
    UsualKey(&'static str),
}

pub struct Credentials<'a> {
    url: &'a str,
    named: &'a str,
    /// Whether this is the server that the user named, and not one that a commit names.
    is_named: bool,
    is_ssh: bool,
    candidates: std::vec::IntoIter<Candidate>,
}

impl<'a> Credentials<'a> {
    pub fn new(url: &'a str, named: &'a str) -> Self {
        use Candidate::{Agent, Helper, InNamedUrl, NamedKey, Token, UsualKey};
        let origin = Origin::of(url);
        let is_named = origin.is_some() && origin == Origin::of(named);
        let is_ssh = GitUrl::parse(url).is_some_and(|url| url.is_ssh());
        let offers = if is_ssh {
            let usual = USUAL_KEYS.map(|name| (UsualKey(name), true));
            [&[(NamedKey, is_named), (Agent, true)][..], &usual].concat()
        } else {
            let is_private = origin.is_some_and(|it| it.is_private());
            vec![
                (InNamedUrl, is_named && url != named),
                (Token, is_named && is_private),
                (Helper, true),
            ]
        };
        let candidates = offers.into_iter().filter_map(|(it, is_offered)| is_offered.then_some(it));
        Self {
            url,
            named,
            is_named,
            is_ssh,
            candidates: candidates.collect::<Vec<_>>().into_iter(),
        }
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

        let refusal = |message| git2::Error::new(ErrorCode::Auth, ErrorClass::Callback, message);
        while let Some(candidate) = self.candidates.next() {
            if let Some(credential) = self.offer(candidate, user).map_err(refusal)? {
                return Ok(credential);
            }
        }
        Err(refusal(self.why_refused()))
    }

    pub fn why_refused(&self) -> String {
        let remedy = match (self.is_ssh, self.is_named) {
            (true, true) => {
                format!("add a key that the server knows to the SSH agent, or set {KEY}")
            }
            (true, false) => "add a key that the server knows to the SSH agent".to_owned(),
            (false, true) => {
                format!("set {TOKEN} (sent over HTTPS only) or a git credential helper")
            }
            (false, false) => "this is not the source's server, so it needs a helper of its own: \
                git config --global credential.URL.helper HELPER"
                .to_owned(),
        };
        format!("access was refused; {remedy}")
    }

    fn offer(&self, candidate: Candidate, user: Option<&str>) -> Result<Option<Cred>, String> {
        let password =
            |(user, password): (String, String)| Cred::userpass_plaintext(&user, &password);
        let key = |path: PathBuf| Cred::ssh_key(user.unwrap_or("git"), None, &path, None);
        let offer = match candidate {
            Candidate::InNamedUrl => written_in(self.named).map(password),
            Candidate::Token => {
                token()?.map(|token| password((user.unwrap_or("x-access-token").into(), token)))
            }
            Candidate::Helper => self.ask_helper().map(password),
            Candidate::NamedKey => {
                let usable = |path: String| {
                    usable_key(path.as_ref())
                        .map_err(|why| format!("{KEY} names a file that {why}"))
                };
                variable(KEY).map(usable).transpose()?.map(key)
            }
            Candidate::Agent => {
                variable("SSH_AUTH_SOCK").map(|_| Cred::ssh_key_from_agent(user.unwrap_or("git")))
            }
            Candidate::UsualKey(name) => std::env::home_dir()
                .and_then(|home| usable_key(&home.join(".ssh").join(name)).ok())
                .map(key),
        };
        offer.transpose().map_err(|error| error.message().to_owned())
    }

    /// Through git itself, since git2's own way knows only some helpers.
    fn ask_helper(&self) -> Option<(String, String)> {
        let origin = Origin::of(self.url)?;
        let mut git = Command::new("git");
        if !self.is_named {
            // A helper that is set for every server may answer whoever asks.
            git.args(["-c", "credential.helper="]);
            for helper in helpers_for(&origin) {
                git.args(["-c", &format!("credential.helper={helper}")]);
            }
        }
        let mut git = git
            .args(["-c", "credential.interactive=false", "credential", "fill"])
            .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", ""), ("GCM_INTERACTIVE", "never")])
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let url = GitUrl::parse(self.url)?;
        let user = url.user_info.filter(|it| !it.contains(':')).map(|it| format!("{it}@"));
        let (scheme, user) = (url.scheme?, user.unwrap_or_default());
        let question = format!("url={scheme}://{user}{}{}", url.authority, url.path);
        let _ = git.stdin.take().map(|mut input| writeln!(input, "{question}\n"));
        let answer = String::from_utf8(git.wait_with_output().ok()?.stdout).ok()?;
        let field = |name| answer.lines().find_map(|it| it.strip_prefix(name)).map(str::to_owned);
        Some((field("username=")?, field("password=")?))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The file is read for each fetch, so the token can be renewed under a running watcher.
fn token() -> Result<Option<String>, String> {
    let from_file = |path| {
        std::fs::read_to_string(path).map_err(|error| format!("cannot read {TOKEN_FILE}: {error}"))
    };
    let token = variable(TOKEN).map(Ok).or_else(|| variable(TOKEN_FILE).map(from_file));
    Ok(token.transpose()?.map(|token| token.trim().to_owned()))
}

fn written_in(url: &str) -> Option<(String, String)> {
    let (user, password) = GitUrl::parse(url)?.user_info?.split_once(':')?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

/// libssh2 would give up at a key that it cannot read, instead of trying the next.
fn usable_key(path: &Path) -> Result<PathBuf, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot be read: {error}"))?;
    let is_locked = ssh_key::PrivateKey::from_openssh(&text).is_ok_and(|key| key.is_encrypted());
    if is_locked || text.contains("ENCRYPTED") {
        return Err("has a passphrase; add that key to the SSH agent instead".into());
    }
    if !text.contains("PRIVATE KEY") {
        return Err("is not a private key".into());
    }
    Ok(path.to_owned())
}

fn helpers_for(origin: &Origin) -> Vec<String> {
    let mut helpers = Vec::new();
    let _ = Config::open_default().and_then(|config| {
        config.entries(None)?.for_each(|entry| {
            let name = entry.name().ok().and_then(|name| name.strip_prefix("credential."));
            let url = name.and_then(|name| name.strip_suffix(".helper"));
            if url.and_then(Origin::of).as_ref() == Some(origin) && entry.has_value() {
                helpers.extend(entry.value().map(str::to_owned));
            }
        })
    });
    helpers
}

/// libgit2 quotes URLs in its messages, and a server may echo what it was sent.
pub fn hide(message: &str, Request { url, named, .. }: &Request) -> String {
    let message = message.replace(url, &url::without_credentials(url));
    let urls = [url, named].into_iter().filter_map(|it| GitUrl::parse(it));
    let written = urls.filter(|it| !it.is_ssh()).filter_map(|it| it.user_info?.rsplit(':').next());
    let secrets = written.map(str::to_owned).chain(token().ok().flatten());
    secrets.filter(|it| !it.is_empty()).fold(message, |text, it| text.replace(&it, "(credentials)"))
}
