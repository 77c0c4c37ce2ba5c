//! Git's `http.*` settings for one URL, and the variables that override them.

use std::path::PathBuf;
use std::time::Duration;

use git2::{Config, ConfigLevel};
use reqwest::ClientBuilder;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::host::tls::{self, Trust};
use crate::host::{Proxy, Route, read_text};

/// The headers that the protocol itself sets.
const RESERVED_HEADERS: [&str; 6] =
    ["user-agent", "host", "accept", "content-type", "transfer-encoding", "content-length"];

#[derive(Default)]
pub struct HttpSettings {
    pub authorities: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    proxy: Option<String>,
    headers: Vec<String>,
}

impl HttpSettings {
    /// A header or a client certificate that is set for every server goes only to the source's own.
    pub fn of(url: &Url, is_source_server: bool) -> Result<Self, git2::Error> {
        let fitting = |(name, value): (String, String)| {
            let name = name.split_at_checked(5).filter(|it| it.0.eq_ignore_ascii_case("http."))?.1;
            let (scope, key) = name.rsplit_once('.').unwrap_or(("", name));
            Some((closeness(scope, url)?, key.to_lowercase(), value))
        };
        let mut found = Vec::from_iter(user_settings()?.into_iter().filter_map(fitting));
        for (variable, key) in [
            ("GIT_SSL_CAINFO", "sslcainfo"),
            ("GIT_SSL_CERT", "sslcert"),
            ("GIT_SSL_KEY", "sslkey"),
        ] {
            let value = std::env::var(variable).ok().filter(|it| !it.is_empty());
            let is_for_it = is_source_server || key == "sslcainfo";
            found.extend(value.filter(|_| is_for_it).map(|it| (usize::MAX, key.to_owned(), it)));
        }
        found.sort_by_key(|it| it.0);
        let mut settings = Self::default();
        for (closeness, key, value) in found {
            match &*key {
                "sslcainfo" => settings.authorities = path(&value),
                "proxy" => settings.proxy = Some(value),
                _ if closeness == 0 && !is_source_server => {}
                "sslcert" => settings.certificate = path(&value),
                "sslkey" => settings.key = path(&value),
                "extraheader" if value.is_empty() => settings.headers.clear(),
                "extraheader" => settings.headers.push(value),
                _ => {}
            }
        }
        Ok(settings)
    }

    pub fn route(&self, url: &Url) -> Result<Route, String> {
        Ok(Route::through(Proxy::for_git(url, self.proxy.as_deref())?, url))
    }

    pub fn has_client_certificate(&self) -> bool {
        self.certificate.is_some()
    }

    /// No error quotes a header, since it may hold a token.
    pub fn headers(&self) -> Result<HeaderMap, String> {
        let parse = |line: &String| {
            let (name, value) = line.split_once(':')?;
            let value =
                HeaderValue::from_str(value.trim()).ok().filter(|it| it.to_str().is_ok())?;
            Some((HeaderName::try_from(name.trim()).ok()?, value))
        };
        let all: Option<Vec<_>> = self.headers.iter().map(parse).collect();
        let all = all.ok_or("git's http.extraHeader is not of the form `Name: value`")?;
        Ok(all.into_iter().filter(|it| !RESERVED_HEADERS.contains(&it.0.as_str())).collect())
    }

    pub fn client(&self, route: &Route, idle_timeout: Duration) -> Result<ClientBuilder, String> {
        let read = |file: &PathBuf| {
            read_text(file).map_err(|error| format!("cannot read {}: {error}", file.display()))
        };
        let client = route.client()?.connect_timeout(idle_timeout).read_timeout(idle_timeout);
        let client = client.default_headers(self.headers()?);
        if self.authorities.is_none() && self.certificate.is_none() {
            return Ok(client);
        }
        let [authorities, certificate, key] = [&self.authorities, &self.certificate, &self.key]
            .map(|it| it.as_ref().map(read).transpose());
        let (authorities, key) = (authorities?.unwrap_or_default(), key?.unwrap_or_default());
        if let Some(file) =
            self.authorities.as_ref().filter(|_| !authorities.contains("BEGIN CERTIFICATE"))
        {
            return Err(format!("cannot read certificates from {}", file.display()));
        }
        let identity = certificate?.map(|it| format!("{it}\n{key}"));
        let tls = tls::config(
            Trust::SystemAnd(authorities.as_bytes()),
            identity.as_deref().map(str::as_bytes),
            None,
        );
        Ok(client.tls_backend_preconfigured(tls.map_err(|why| match &self.certificate {
            Some(file) => format!(
                "{} needs to be PEM, with a key that has no passphrase (http.sslCert, http.sslKey)",
                file.display()
            ),
            None => why,
        })?))
    }
}

/// Git's settings outside any repository, as names and values. The later ones win.
fn user_settings() -> Result<Vec<(String, String)>, git2::Error> {
    let variable = |name: &str| std::env::var(name).ok();
    let mut config = Config::open_default()?;
    if let Some(file) = variable("GIT_CONFIG_GLOBAL") {
        config = Config::new()?;
        if let Ok(system) = Config::find_system() {
            config.add_file(&system, ConfigLevel::System, false)?;
        }
        // `/dev/null` is the usual way to have none.
        if let Some(file) = path(&file).filter(|it| it.is_file()) {
            config.add_file(&file, ConfigLevel::Global, false)?;
        }
    }
    let mut all = Vec::new();
    config.entries(None)?.for_each(|entry| {
        let value = entry.has_value().then(|| entry.value().ok()).flatten().unwrap_or_default();
        all.extend(entry.name().map(|name| (name.to_owned(), value.to_owned())));
    })?;
    let count: usize = variable("GIT_CONFIG_COUNT").and_then(|it| it.parse().ok()).unwrap_or(0);
    all.extend((0..count).map_while(|nth| {
        variable(&format!("GIT_CONFIG_KEY_{nth}")).zip(variable(&format!("GIT_CONFIG_VALUE_{nth}")))
    }));
    Ok(all)
}

fn path(text: &str) -> Option<PathBuf> {
    match text.strip_prefix("~/") {
        Some(below) => Some(std::env::home_dir()?.join(below)),
        None => (!text.is_empty()).then(|| text.into()),
    }
}

/// How closely the URL in a setting's name fits `url`, if it does. A setting without one is 0.
fn closeness(scope: &str, url: &Url) -> Option<usize> {
    if scope.is_empty() {
        return Some(0);
    }
    let scope = Url::parse(scope).ok()?;
    let (wanted, host) = (scope.host_str()?.split('.'), url.host_str()?.split('.'));
    let is_host = wanted.clone().count() == host.clone().count()
        && wanted.zip(host).all(|(a, b)| a == "*" || a == b);
    let folder = scope.path().trim_end_matches('/');
    let is_below =
        url.path().strip_prefix(folder).is_some_and(|it| it.is_empty() || it.starts_with('/'));
    let is_user = scope.username().is_empty() || scope.username() == url.username();
    let is_port = scope.port_or_known_default() == url.port_or_known_default();
    (scope.scheme() == url.scheme() && is_host && is_port && is_below && is_user)
        .then_some(1 + folder.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_holds_for_its_server_and_below_its_path() {
        let url = Url::parse("https://git.corp.test/shop/jobs.git").unwrap();
        let fitting = [
            "",
            "https://*.corp.test:443/",
            "https://git.corp.test/shop",
            "https://git.corp.test/shop/jobs.git",
        ];
        let ranks = fitting.map(|it| closeness(it, &url).unwrap());
        assert!(ranks.is_sorted_by(|a, b| a < b), "{ranks:?}");
        for other in [
            "http://git.corp.test",
            "https://corp.test",
            "https://git.corp.test:8443",
            "https://git.corp.test/sho",
            "https://ada@git.corp.test",
        ] {
            assert_eq!(closeness(other, &url), None, "{other}");
        }
    }
}
