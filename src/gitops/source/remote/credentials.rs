//! The credentials to offer a git server. Each candidate is tried once, and the user is never
//! prompted.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use git2::{Config, Cred, CredentialType, ErrorClass, ErrorCode};
use percent_encoding::percent_decode_str;

use super::request::FetchRequest;
use crate::gitops::source::url::{self, GitUrl, Origin};
use crate::host::{Login, read_text};

const TOKEN: &str = "TRUEUP_GIT_TOKEN";
const TOKEN_FILE: &str = "TRUEUP_GIT_TOKEN_FILE";
const KEY: &str = "TRUEUP_GIT_SSH_KEY";
const DEFAULT_KEYS: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];

#[derive(Clone, Copy)]
enum Candidate {
    /// The credentials in the source's URL, for a submodule on the same server.
    InSourceUrl,
    Token,
    Helper,
    ConfiguredKey,
    SshAgent,
    DefaultKey(&'static str),
}

pub struct Credentials {
    url: String,
    source_url: String,
    /// Whether this is the server of the source's URL, rather than another that a submodule names.
    pub is_source_server: bool,
    is_ssh: bool,
    candidates: std::vec::IntoIter<Candidate>,
}

impl Credentials {
    pub fn new(url: &str, source_url: &str) -> Self {
        use Candidate::{ConfiguredKey, DefaultKey, Helper, InSourceUrl, SshAgent, Token};
        let origin = Origin::of(url);
        let is_source_server = origin.is_some() && origin == Origin::of(source_url);
        let is_ssh = GitUrl::parse(url).is_some_and(|url| url.is_ssh());
        let offers = if is_ssh {
            let defaults = DEFAULT_KEYS.map(|name| (DefaultKey(name), true));
            [&[(ConfiguredKey, is_source_server), (SshAgent, true)][..], &defaults].concat()
        } else {
            let is_secure = origin.is_some_and(|it| it.is_secure());
            vec![
                (InSourceUrl, is_source_server && url != source_url),
                (Token, is_source_server && is_secure),
                (Helper, true),
            ]
        };
        let candidates = offers.into_iter().filter_map(|(it, is_offered)| is_offered.then_some(it));
        Self {
            url: url.to_owned(),
            source_url: source_url.to_owned(),
            is_source_server,
            is_ssh,
            candidates: candidates.collect::<Vec<_>>().into_iter(),
        }
    }

    /// Returns the next credential to try. libgit2 asks again after each refusal, until this
    /// returns an error.
    pub fn next(
        &mut self,
        user: Option<&str>,
        allowed: CredentialType,
    ) -> Result<Cred, git2::Error> {
        if allowed == CredentialType::USERNAME {
            return Cred::username("git");
        }

        if self.is_ssh {
            return self.first_offer(|it, candidate| it.key(candidate, user.unwrap_or("git")));
        }
        let (user, password) = self.next_login(user)?;
        Cred::userpass_plaintext(&user, &password)
    }

    pub fn next_login(&mut self, user: Option<&str>) -> Result<Login, git2::Error> {
        self.first_offer(|it, candidate| {
            Ok(match candidate {
                Candidate::InSourceUrl => credentials_in(&it.source_url),
                Candidate::Token => {
                    token()?.map(|token| (user.unwrap_or("x-access-token").into(), token))
                }
                Candidate::Helper => it.ask_helper(),
                _ => None,
            })
        })
    }

    fn first_offer<T>(
        &mut self,
        offer: impl Fn(&Self, Candidate) -> Result<Option<T>, String>,
    ) -> Result<T, git2::Error> {
        let refusal = |message| git2::Error::new(ErrorCode::Auth, ErrorClass::Callback, message);
        while let Some(candidate) = self.candidates.next() {
            if let Some(credential) = offer(self, candidate).map_err(refusal)? {
                return Ok(credential);
            }
        }
        Err(refusal(self.refusal_message()))
    }

    pub fn refusal_message(&self) -> String {
        let remedy = match (self.is_ssh, self.is_source_server) {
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

    fn key(&self, candidate: Candidate, user: &str) -> Result<Option<Cred>, String> {
        let key = |path: PathBuf| Cred::ssh_key(user, None, &path, None);
        let offer = match candidate {
            Candidate::InSourceUrl | Candidate::Token | Candidate::Helper => None,
            Candidate::ConfiguredKey => {
                let usable = |path: String| {
                    usable_key(path.as_ref())
                        .map_err(|why| format!("{KEY} names a file that {why}"))
                };
                env_var(KEY).map(usable).transpose()?.map(key)
            }
            Candidate::SshAgent => env_var("SSH_AUTH_SOCK").map(|_| Cred::ssh_key_from_agent(user)),
            Candidate::DefaultKey(name) => std::env::home_dir()
                .and_then(|home| usable_key(&home.join(".ssh").join(name)).ok())
                .map(key),
        };
        offer.transpose().map_err(|error| error.message().to_owned())
    }

    /// Asks the credential helpers by running git, because git2's own lookup supports only some
    /// helpers.
    fn ask_helper(&self) -> Option<(String, String)> {
        let origin = Origin::of(&self.url)?;
        let mut git = Command::new("git");
        if !self.is_source_server {
            // A helper that is configured for every server might hand its token to any of them, so
            // only those configured for this server are used.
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
        let url = GitUrl::parse(&self.url)?;
        let user = url.user_info.filter(|it| !it.contains(':')).map(|it| format!("{it}@"));
        let (scheme, user) = (url.scheme?, user.unwrap_or_default());
        let question = format!("url={scheme}://{user}{}{}", url.authority, url.path);
        let _ = git.stdin.take().map(|mut input| writeln!(input, "{question}\n"));
        let answer = String::from_utf8(git.wait_with_output().ok()?.stdout).ok()?;
        let field = |name| answer.lines().find_map(|it| it.strip_prefix(name)).map(str::to_owned);
        Some((field("username=")?, field("password=")?))
    }
}

fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The token's file is read for each fetch, so the token can be renewed while a watcher runs.
pub fn token() -> Result<Option<String>, String> {
    let from_file =
        |path| read_text(path).map_err(|error| format!("cannot read {TOKEN_FILE}: {error}"));
    let token = env_var(TOKEN).map(Ok).or_else(|| env_var(TOKEN_FILE).map(from_file));
    Ok(token.transpose()?.map(|token| token.trim().to_owned()))
}

fn credentials_in(url: &str) -> Option<(String, String)> {
    let (user, password) = GitUrl::parse(url)?.user_info?.split_once(':')?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

/// Checks a key before it is offered. libssh2 would give up at a key that it cannot read, instead
/// of trying the next.
fn usable_key(path: &Path) -> Result<PathBuf, String> {
    let text = read_text(path).map_err(|error| format!("cannot be read: {error}"))?;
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

/// Removes credentials from an error message. libgit2 quotes URLs in its messages, and a server may
/// echo what it was sent.
pub fn redact(message: &str, FetchRequest { url, source_url, .. }: &FetchRequest) -> String {
    let message = message.replace(url, &url::without_credentials(url));
    let urls = [url, source_url].into_iter().filter_map(|it| GitUrl::parse(it));
    let written = urls.filter(|it| !it.is_ssh()).filter_map(|it| it.user_info?.rsplit(':').next());
    let secrets = written.map(str::to_owned).chain(token().ok().flatten());
    secrets.filter(|it| !it.is_empty()).fold(message, |text, it| text.replace(&it, "(credentials)"))
}
