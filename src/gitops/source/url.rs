//! Git URLs: recognising them, hiding their credentials, and naming the repository behind them.

use std::path::{Path, PathBuf};

use crate::spec::jobspec::clean_path;

/// A URL in either of git's notations: `scheme://user@host:port/path` or `user@host:path`.
#[derive(Clone, Copy)]
pub struct GitUrl<'a> {
    /// `None` for the `user@host:path` notation, which means SSH.
    pub scheme: Option<&'a str>,
    pub user_info: Option<&'a str>,
    /// The host, with the port if there is one.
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
        // A password with an unescaped `/` must not be mistaken for part of the path.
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

    pub fn is_ssh(&self) -> bool {
        matches!(self.scheme, None | Some("ssh" | "ssh+git" | "git+ssh"))
    }

    fn path_without_query(&self) -> &'a str {
        self.path.split(['?', '#']).next().unwrap_or_default()
    }
}

/// A server's scheme, host and port. Credentials belong to one origin.
#[derive(Debug, PartialEq)]
pub struct Origin {
    scheme: String,
    host: String,
    port: u16,
}

impl Origin {
    /// `None` for a URL that two parsers might read differently.
    pub fn of(text: &str) -> Option<Self> {
        let url = GitUrl::parse(text).filter(|_| !text.contains(char::is_control))?;
        let scheme = if url.is_ssh() { "ssh" } else { url.scheme? };
        let host = url.host();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
        let has_odd_user = url.user_info.is_some_and(|it| it.contains(['/', '?', '#', '\\']));
        if host.is_empty() || !host.chars().all(is_plain) || has_odd_user {
            return None;
        }
        let port = match (url.authority[host.len()..].strip_prefix(':'), scheme) {
            (Some(port), _) => port.parse().ok()?,
            (None, "https") => 443,
            (None, "http") => 80,
            (None, "ssh") => 22,
            (None, _) => 0,
        };
        Some(Self { scheme: scheme.into(), host: host.to_lowercase(), port })
    }

    /// Whether a token sent to this server is safe from eavesdroppers: the connection uses HTTPS,
    /// or stays on this machine.
    pub fn is_secure(&self) -> bool {
        self.scheme == "https" || matches!(&*self.host, "localhost" | "127.0.0.1" | "[::1]")
    }
}

/// The local path, if `text` is a path or a `file://` URL.
pub fn local_path(text: &str) -> Option<PathBuf> {
    let Some(url) = GitUrl::parse(text) else { return Some(text.into()) };
    let decoded = percent_encoding::percent_decode_str(url.path).decode_utf8_lossy();
    (url.scheme == Some("file")).then(|| decoded.into_owned().into())
}

/// Resolves a submodule's URL, which may be relative to its parent's. Returns `None` if it climbs
/// above the server's root.
pub fn resolve(parent: &str, url: &str) -> Option<String> {
    if !url.starts_with("./") && !url.starts_with("../") {
        return Some(url.to_owned());
    }
    let (path, used) =
        GitUrl::parse(parent).map_or((parent, parent), |it| (it.path, it.path_without_query()));
    let server = &parent[..parent.len() - path.len()];
    let joined = clean_path(&format!("./{used}/{url}"));
    let slash = if path.starts_with('/') { "/" } else { "" };
    let climbs = joined.split('/').next() == Some("..") && path != parent;
    (!climbs).then(|| format!("{server}{slash}{joined}"))
}

/// The URL without its password, query and user name. A token can take the place of the user name,
/// so only an SSH user name is kept.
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

/// A name for a folder of a repository that is the same however the URL is spelt. If `remote` is a
/// relative path, it starts at `base`.
pub fn owner_name(remote: &str, base: &Path, folder: &str) -> String {
    let url = GitUrl::parse(remote);
    let Some(url) = url.filter(|url| url.scheme != Some("file")) else {
        let path = base.join(local_path(remote).unwrap_or(remote.into()));
        let path = path.canonicalize().unwrap_or(path).to_string_lossy().into_owned();
        return clean_path(&format!("{}/{folder}", path.trim_end_matches("/.git")));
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
    fn only_a_plain_url_has_an_origin() {
        let named = Origin::of("https://git.example/shop/infra.git");
        assert!(named.is_some());
        assert_eq!(Origin::of("https://ci:pw@GIT.example:443/other"), named);
        for other in [
            "http://git.example/a",
            "https://git.example:8443/a",
            "https://git.example.other.example/a",
            "https://git.example@other.example/a",
            "https://other.example/@git.example/a",
            "https://other.example:/@git.example/a",
            "https://other.example#@git.example/a",
            "https://other.example?@git.example/a",
            "https://other.example\\@git.example/a",
            "https://git.example/a\nhost=other.example",
            "git@git.example:a",
        ] {
            assert_ne!(Origin::of(other), named, "{other}");
        }
    }

    #[test]
    fn a_relative_url_stays_on_its_server() {
        for (parent, url, wanted) in [
            ("https://u:p@h.example/a/b.git/", "../c.git", Some("https://u:p@h.example/a/c.git")),
            ("git@h.example:a/b.git", "../../x/c", Some("git@h.example:x/c")),
            ("/srv/git/b.git/", "./c", Some("/srv/git/b.git/c")),
            ("https://h.example/a", "ssh://other.example/c", Some("ssh://other.example/c")),
            ("https://h.example/a", "../../other.example/c", None),
        ] {
            assert_eq!(resolve(parent, url).as_deref(), wanted);
        }
    }

    #[test]
    fn a_path_is_not_a_url() {
        assert!(GitUrl::parse("./a:b").is_none());
        assert_eq!(without_credentials("https://h.example:8443/a@b"), "https://h.example:8443/a@b");
    }
}
