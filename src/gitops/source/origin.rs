//! The URL of the repository that a checkout was cloned from, whatever this machine calls it.

use std::process::{Command, Stdio};

use git2::Repository;

use super::url::GitUrl;

/// The URL of `origin`, or else of the oldest remote, which stays so when it is renamed.
pub fn remote_url(repository: &Repository) -> Option<String> {
    let mut remotes = Vec::new();
    let config = repository.config().ok()?;
    let listed = config.entries(Some(r"^remote\..+\.url$")).ok()?.for_each(|entry| {
        let name =
            entry.name().ok().and_then(|it| it.strip_prefix("remote.")?.strip_suffix(".url"));
        let url =
            entry.has_value().then(|| String::from_utf8_lossy(entry.value_bytes()).into_owned());
        remotes.extend(name.map(str::to_owned).zip(url.filter(|it| !it.is_empty())));
    });
    listed.ok()?;
    let (name, written) = remotes.iter().find(|it| it.0 == "origin").or(remotes.first())?;
    // `insteadOf` either expands a short name, or sends a real one to a mirror.
    let url = match GitUrl::parse(written) {
        Some(url) if url.host().contains('.') => written.clone(),
        _ => String::from_utf8_lossy(repository.find_remote(name).ok()?.url_bytes()).into_owned(),
    };
    Some(without_ssh_alias(&url).unwrap_or(url))
}

fn without_ssh_alias(text: &str) -> Option<String> {
    let url = GitUrl::parse(text).filter(GitUrl::is_ssh)?;
    let settings = Some(std::env::home_dir()?.join(".ssh/config")).filter(|it| it.exists())?;
    let mut ssh = Command::new("ssh");
    ssh.args(["-G", "-o", "CanonicalizeHostname=no", "-F"]).arg(settings).args(["--", url.host()]);
    let said = String::from_utf8(ssh.stdin(Stdio::null()).output().ok()?.stdout).ok()?;
    let real = said.lines().find_map(|it| it.strip_prefix("hostname "))?;
    let start =
        text.len() - url.path.len() - url.authority.len() - usize::from(url.scheme.is_none());
    is_alias(url.host(), real)
        .then(|| format!("{}{real}{}", &text[..start], &text[start + url.host().len()..]))
}

/// `HostName` may also lead a server's real name to a tunnel or a gateway. Other machines then use the name as it
/// is written.
fn is_alias(written: &str, real: &str) -> bool {
    let is_domain =
        |name: &str| name.rsplit_once('.').is_some_and(|it| it.1.chars().all(char::is_alphabetic));
    !is_domain(written)
        && written.parse::<std::net::IpAddr>().is_err()
        && real != "localhost"
        && !real.starts_with("127.")
        || is_domain(real) && written.to_lowercase().contains(real.trim_start_matches("ssh."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_no_other_machine_would_know_is_an_alias() {
        for written in ["work", "github-work", "github.com-work", "work.github.com"] {
            assert!(
                is_alias(written, "github.com") && is_alias(written, "ssh.github.com"),
                "{written}"
            );
        }
        for (written, real) in [
            ("git.corp.test", "gateway.corp.test"),
            ("git.corp.test", "10.0.0.5"),
            ("git", "localhost"),
        ] {
            assert!(!is_alias(written, real), "{written}");
        }
    }
}
