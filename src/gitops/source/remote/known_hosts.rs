//! The host keys that an SSH server is checked against.
//!
//! libgit2 reads only `~/.ssh/known_hosts`, gives up at a line that it does not understand, and
//! ignores revocations. So it is given a substitute home folder, which holds a copy with only the
//! simple, unrevoked lines.

use crate::model::decode_text;
use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use git2::ConfigLevel;

const VARIABLE: &str = "TRUEUP_GIT_KNOWN_HOSTS";
const SYSTEM_FILE: &str = "/etc/ssh/ssh_known_hosts";
const KEY_TYPES: [&str; 3] = ["ssh-ed25519", "ecdsa-sha2-nistp", "ssh-rsa"];

/// Writes the copy under `substitute_home`, and makes libgit2 read it from there.
///
/// # Safety
/// This changes the environment, so the process must have no other thread. libgit2 must not have
/// been used yet.
pub unsafe fn install(substitute_home: &Path) -> Result<(), String> {
    let (home_variable, home) = (env::var_os("HOME"), env::home_dir().unwrap_or("/".into()));
    let read = |path: &Path| fs::read(path).map(|it| decode_text(&it).0);
    let text = match env::var_os(VARIABLE).filter(|it| !it.is_empty()) {
        Some(path) => read(path.as_ref())
            .map_err(|error| format!("cannot read {} ({VARIABLE}): {error}", path.display()))?,
        None => [home.join(".ssh/known_hosts"), SYSTEM_FILE.into()]
            .map(|path| read(&path).unwrap_or_default())
            .join("\n"),
    };
    fs::create_dir_all(substitute_home.join(".ssh"))
        .and_then(|()| fs::write(substitute_home.join(".ssh/known_hosts"), supported_lines(&text)))
        .map_err(|error| format!("cannot write to the cache: {error}"))?;
    let settings = env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    // SAFETY: the caller guarantees that there is no other thread. HOME can be restored afterwards,
    // because libgit2 reads it only once, at its first use.
    let outcome = unsafe {
        env::set_var("HOME", substitute_home);
        let outcome = git2::opts::set_search_path(ConfigLevel::Global, &home)
            .and_then(|()| git2::opts::set_search_path(ConfigLevel::XDG, settings.join("git")));
        match home_variable {
            Some(home) => env::set_var("HOME", home),
            None => env::remove_var("HOME"),
        }
        outcome
    };
    outcome.map_err(|error| error.message().to_owned())
}

fn supported_lines(text: &str) -> String {
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    let revoked = lines.iter().filter(|words| words.first() == Some(&"@revoked"));
    let revoked: Vec<_> = revoked.filter_map(|words| words.get(3)).collect();
    let plain = |words: &Vec<&str>| {
        let [hosts, kind, key, ..] = &words[..] else { return None };
        let is_known = KEY_TYPES.iter().any(|known| kind.starts_with(known));
        let is_plain = !hosts.starts_with(['#', '@']) && !kind.contains("-cert-");
        (is_known && is_plain && !revoked.contains(&key)).then(|| format!("{hosts} {kind} {key}\n"))
    };
    lines.iter().filter_map(plain).collect()
}

pub fn unknown_key_message(digest: [u8; 32]) -> String {
    format!(
        "known_hosts does not list the server's key ({}); if it is the right one, add it to \
         ~/.ssh/known_hosts or to the file in {VARIABLE}",
        ssh_key::Fingerprint::Sha256(digest)
    )
}
