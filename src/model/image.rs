//! The parts of a container image's name, as a job file writes it.

/// A name such as `registry.example:5000/shop/web:1.4@sha256:…`.
///
/// Every text is accepted, because the engine decides what is valid. The `oci-spec` crate would
/// reject names that engines accept, such as those with an IPv6 host, and its regular expression
/// holds 12 MiB for the life of the process.
#[derive(Debug, PartialEq)]
pub struct ImageRef<'a> {
    /// The whole name, without the `https://` or `docker://` that Nomad allows before it.
    pub name: &'a str,
    /// The host and port, or `None` for Docker Hub where the name leaves it out.
    pub registry: Option<&'a str>,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> ImageRef<'a> {
    pub const HUB: &'static str = "index.docker.io";

    pub fn parse(written: &'a str) -> Self {
        let schemes = ["https://", "docker://"];
        let name = schemes.iter().find_map(|it| written.strip_prefix(it)).unwrap_or(written);
        let (rest, digest) = name.split_once('@').map_or((name, None), |(a, b)| (a, Some(b)));
        let is_host = |first: &&str| first.contains(['.', ':']) || *first == "localhost";
        let registry = rest.split_once('/').map(|(first, _)| first).filter(is_host);
        let last = rest.rsplit('/').next().unwrap_or(rest);
        Self { name, registry, tag: last.split_once(':').map(|(_, tag)| tag), digest }
    }

    /// The name without its tag and digest.
    pub fn repository(&self) -> &'a str {
        let length = |part: Option<&str>| part.map_or(0, |it| it.len() + 1);
        &self.name[..self.name.len() - length(self.tag) - length(self.digest)]
    }

    /// The registry's host, with one name for Docker Hub.
    pub fn host(&self) -> &'a str {
        self.registry.map_or(Self::HUB, Self::canonical_host)
    }

    pub fn canonical_host(host: &str) -> &str {
        if matches!(host, "docker.io" | "registry-1.docker.io") { Self::HUB } else { host }
    }

    /// The repository's path in its registry.
    pub fn path(&self) -> String {
        let path = &self.repository()[self.registry.map_or(0, |it| it.len() + 1)..];
        let is_official = self.host() == Self::HUB && !path.contains('/');
        format!("{}{path}", if is_official { "library/" } else { "" })
    }

    /// It is the same for every spelling of one repository.
    pub fn full_repository(&self) -> String {
        format!("{}/{}", self.host(), self.path())
    }

    /// Whether a registry can be asked about it.
    pub fn is_valid(&self) -> bool {
        is_made_of(self.host().trim_start_matches(['[', ':']), "-._:]")
            && self.path().split('/').all(|it| is_made_of(it, "-._"))
            && self.tag.is_none_or(Self::is_tag)
            && self.digest.is_none_or(Self::is_digest)
    }

    pub fn is_tag(text: &str) -> bool {
        text.len() <= 128 && is_made_of(text, "-._")
    }

    pub fn is_digest(text: &str) -> bool {
        text.split_once(':')
            .is_some_and(|(kind, hash)| is_made_of(kind, "") && is_made_of(hash, ""))
    }
}

fn is_made_of(text: &str, signs: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '_')
        && text.chars().all(|it| it.is_ascii_alphanumeric() || signs.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_a_tag_and_a_digest_are_told_apart() {
        for (written, parts) in [
            ("redis", [None, None, None]),
            ("shop/web:1.4", [None, Some("1.4"), None]),
            ("localhost/web", [Some("localhost"), None, None]),
            ("https://r.example:5000/web", [Some("r.example:5000"), None, None]),
            ("[::1]:5000/a/web:v2", [Some("[::1]:5000"), Some("v2"), None]),
            ("web@sha256:ab", [None, None, Some("sha256:ab")]),
            ("r.example/web:1@sha256:ab", [Some("r.example"), Some("1"), Some("sha256:ab")]),
        ] {
            let image = ImageRef::parse(written);
            assert_eq!([image.registry, image.tag, image.digest], parts, "{written}");
        }
    }
}
