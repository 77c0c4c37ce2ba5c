//! A container image's name, as a job file writes it.

pub use oci_spec::distribution::Reference as ImageRef;

/// Nomad accepts these prefixes, and the engines do not.
pub fn strip_image_scheme(written: &str) -> &str {
    ["https://", "docker://"].iter().find_map(|it| written.strip_prefix(it)).unwrap_or(written)
}

/// Fills in Docker Hub and the tag `latest` where they are left out. It is `None` for a name that no
/// engine accepts, which includes one that still holds a `${…}`.
pub fn parse_image(written: &str) -> Option<ImageRef> {
    strip_image_scheme(written).parse().ok()
}
