//! The URL of the repository that a checkout was cloned from, whatever this machine calls it.

use std::io::ErrorKind;
use std::process::Command;
use std::time::Duration;

use git2::Repository;

use super::url::GitUrl;
use crate::host::output_within;

const SSH_TIMEOUT: Duration = Duration::from_secs(20);

/// The URL of `origin`, or else of the oldest remote, which stays so when it is renamed.
pub fn remote_url(repository: &Repository) -> Result<Option<String>, String> {
    configured_url(repository).map(without_ssh_alias).transpose()
}

fn configured_url(repository: &Repository) -> Option<String> {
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
    Some(match GitUrl::parse(written) {
        Some(url) if url.host().contains('.') => written.clone(),
        _ => String::from_utf8_lossy(repository.find_remote(name).ok()?.url_bytes()).into_owned(),
    })
}

fn without_ssh_alias(text: String) -> Result<String, String> {
    let settings = std::env::home_dir().map(|it| it.join(".ssh/config")).filter(|it| it.exists());
    let Some((url, settings)) = GitUrl::parse(&text).filter(GitUrl::is_ssh).zip(settings) else {
        return Ok(text);
    };
    let mut ssh = Command::new("ssh");
    ssh.args(["-G", "-o", "CanonicalizeHostname=no", "-F"]).arg(settings).args(["--", url.host()]);
    let said = match output_within(&mut ssh, SSH_TIMEOUT) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        said => said
            .map_err(|error| format!("cannot ask `ssh -G` for the remote's real name: {error}"))?,
    };
    let real = said.lines().find_map(|it| it.strip_prefix("hostname "));
    let start =
        text.len() - url.path.len() - url.authority.len() - usize::from(url.scheme.is_none());
    Ok(match real.filter(|it| is_alias(url.host(), it)) {
        Some(real) => format!("{}{real}{}", &text[..start], &text[start + url.host().len()..]),
        None => text.clone(),
    })
}

/// `HostName` may also lead a server's real name to a tunnel or a gateway. Other machines then use the name as it
/// is written.
fn is_alias(written: &str, real: &str) -> bool {
    let is_domain =
        |name: &str| name.rsplit_once('.').is_some_and(|it| it.1.chars().all(char::is_alphabetic));
    let (written, real) = (written.to_lowercase(), real.trim_start_matches("ssh."));
    let is_invented = !is_domain(&written) && written.parse::<std::net::IpAddr>().is_err();
    // Such as `github.work` for `github.com`, and `git.corp` for `git.corp.test`.
    let has_other_ending = written
        .split_once('.')
        .zip(real.split_once('.'))
        .is_some_and(|(a, b)| a.0 == b.0 && !a.1.contains('.'));
    is_domain(real) && (is_invented || has_other_ending || written.contains(real))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_no_other_machine_would_know_is_an_alias() {
        for written in ["work", "github-work", "github.com-work", "work.github.com", "github.work"]
        {
            assert!(
                is_alias(written, "github.com") && is_alias(written, "ssh.github.com"),
                "{written}"
            );
        }
        for (written, real) in [
            ("git.corp.test", "gateway.corp.test"),
            ("git.corp.test", "10.0.0.5"),
            ("git", "localhost"),
            ("gitea", "10.0.0.5"),
        ] {
            assert!(!is_alias(written, real), "{written}");
        }
    }
}
