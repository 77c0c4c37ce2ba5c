//! Git URLs: recognising them, hiding their credentials, and naming the repository behind them.

use std::path::{Path, PathBuf};

/// A URL in either of git's notations: `scheme://user@host:port/path` or `user@host:path`.
#[derive(Clone, Copy)]
pub struct GitUrl<'a> {
    /// `None` for the second notation, which means SSH.
    pub scheme: Option<&'a str>,
    pub user_info: Option<&'a str>,
    /// With the port, if there is one.
    pub authority: &'a str,
    pub path: &'a str,
}

impl<'a> GitUrl<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let Some((scheme, rest)) = text.split_once("://") else {
            let (start, path) = text.split_once(':').filter(|(start, _)| !start.contains('/'))?;
            let (user_info, authority) =
                start.rsplit_once('@').map_or((None, start), |(a, b)| (Some(a), b));
            return Some(Self { scheme: None, user_info, authority, path });
        };
        // A password with an unescaped `/` must not pass for part of the path.
        let has_password = |(before, _): &(&str, &str)| {
            let first = before.split('/').next().unwrap_or_default();
            first == *before
                || first.split_once(':').is_some_and(|(_, it)| it.parse::<u16>().is_err())
        };
        let (user_info, rest) =
            rest.rsplit_once('@').filter(has_password).map_or((None, rest), |(a, b)| (Some(a), b));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Some(Self { scheme: Some(scheme), user_info, authority, path })
    }

    pub fn host(&self) -> &'a str {
        match self.authority.rsplit_once(':') {
            Some((host, port)) if !port.contains(']') => host,
            _ => self.authority,
        }
    }

    pub fn local_path(&self) -> Option<PathBuf> {
        let decoded = percent_encoding::percent_decode_str(self.path).decode_utf8_lossy();
        (self.scheme == Some("file")).then(|| decoded.into_owned().into())
    }

    fn path_without_query(&self) -> &'a str {
        self.path.split(['?', '#']).next().unwrap_or_default()
    }
}

/// A token may stand where the user's name does, so only SSH's is kept.
pub fn without_credentials(text: &str) -> String {
    match GitUrl::parse(text) {
        Some(url @ GitUrl { scheme: Some(scheme), authority, .. }) => {
            let user = url.user_info.filter(|user| scheme == "ssh" && !user.contains(':'));
            let user = user.map(|user| format!("{user}@")).unwrap_or_default();
            format!("{scheme}://{user}{authority}{}", url.path_without_query())
        }
        _ => text.to_owned(),
    }
}

/// Names a folder of a repository the same however its URL is spelt. `base` anchors a relative path.
pub fn owner_name(remote: &str, base: &Path, folder: &str) -> String {
    let url = GitUrl::parse(remote);
    let Some(url) = url.filter(|url| url.scheme != Some("file")) else {
        let path = base.join(url.and_then(|url| url.local_path()).unwrap_or(remote.into()));
        let path = path.canonicalize().unwrap_or(path).to_string_lossy().into_owned();
        return crate::jobspec::clean_path(&format!("{}/{folder}", path.trim_end_matches("/.git")));
    };
    let host = url.host().to_lowercase();
    let host =
        ["ssh.", "altssh.", "www."].iter().find_map(|it| host.strip_prefix(it)).unwrap_or(&host);
    let path = url.path_without_query().trim_matches('/').to_lowercase();
    let mut path = path.strip_suffix(".git").unwrap_or(&path).to_owned();
    if host == "dev.azure.com" {
        path = path.trim_start_matches("v3/").replace("/_git/", "/");
    }
    if folder.is_empty() { format!("{host}/{path}") } else { format!("{host}/{path}//{folder}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_gives_one_owner() {
        for remote in [
            "https://git.example/Shop/infra.git",
            "https://ci:s3cret@git.example:3000/shop/infra/",
            "https://ci:s3/cr@t@git.example/shop/infra?token=s3cret",
            "git@git.example:shop/infra.git",
            "ssh://git@Git.Example:2222/shop/infra",
        ] {
            assert_eq!(owner_name(remote, Path::new("/"), "jobs"), "git.example/shop/infra//jobs");
            assert!(!without_credentials(remote).contains("s3"), "{remote}");
        }
    }

    #[test]
    fn a_path_is_not_a_url() {
        assert!(GitUrl::parse("./a:b").is_none());
        assert_eq!(without_credentials("https://h.example:8443/a@b"), "https://h.example:8443/a@b");
    }
}
