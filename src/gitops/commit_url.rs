//! The address of a commit's page on its git host.

use crate::api::record::SourceRecord;

/// It is `None` for a source that has no remote. A record has neither the remote's scheme nor its port, so this
/// takes the host's pages to be on HTTPS.
pub fn commit_url(owner: &str, record: Option<&SourceRecord>, commit: &str) -> Option<String> {
    // Only a source with a name of its own has an origin. Any other is called after its remote.
    let repository = match record.and_then(|it| it.state.origins.last()) {
        Some(origin) => &origin.repository,
        None => owner.split('@').next()?.split("//").next()?,
    };
    let is_plain =
        |text: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || "-._~/%".contains(it));
    let (host, path) = repository.split_once('/').filter(|it| it.0.contains('.'))?;
    let page = match (host, path.rsplit_once('/')) {
        ("bitbucket.org", _) => format!("{path}/commits"),
        ("dev.azure.com", Some((project, name))) => format!("{project}/_git/{name}/commit"),
        _ => format!("{path}/commit"),
    };
    (is_plain(repository) && commit.chars().all(|it| it.is_ascii_hexdigit()))
        .then(|| format!("https://{host}/{page}/{commit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_source_on_a_git_host_gets_a_link() {
        for (owner, url) in [
            ("git.example/shop/infra//jobs@prod", Some("https://git.example/shop/infra/commit/ab")),
            ("bitbucket.org/shop/infra", Some("https://bitbucket.org/shop/infra/commits/ab")),
            ("/srv/my.jobs/shop", None),
            ("shop@prod", None),
            ("javascript:a.b/c", None),
        ] {
            assert_eq!(commit_url(owner, None, "ab").as_deref(), url);
        }
    }
}
