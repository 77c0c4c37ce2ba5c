//! The `image` blocks of `trueup.hcl`, which say how far `trueup images` may move an image.

use std::collections::BTreeMap;

use regex::Regex;

use super::semver_range::VersionRange;
use super::spanned::Spanned;
use crate::model::{ImageRef, compile_regex};
use crate::spec::jobspec::{Diagnostic, Reader};

/// By [`ImageRef::full_repository`].
pub type ImagePolicies = BTreeMap<String, ImagePolicy>;

#[derive(Clone, Debug)]
pub struct ImagePolicy {
    pub versions: Versions,
    pub pin: bool,
    /// No registry is asked about it.
    pub ignore: bool,
    /// It comes from the file that lists this source.
    pub is_inherited: bool,
    label: Spanned,
}

#[derive(Clone, Debug, Default)]
pub enum Versions {
    #[default]
    SameMajor,
    Range(VersionRange),
    Pattern(Regex),
}

impl ImagePolicy {
    /// Where the block is.
    pub fn place(&self) -> String {
        self.label.place()
    }

    pub fn without_effect<'a>(&self, images: impl Iterator<Item = &'a str>) -> Diagnostic {
        let message =
            format!("this policy has no effect: no job uses the image `{}`", self.label.text);
        self.label.mark(Diagnostic::error(message)).suggest(&self.label.text, images)
    }
}

pub fn read(b: &mut Reader) -> ImagePolicies {
    let mut all = ImagePolicies::new();
    b.labelled("image", |b| {
        let label = b.label();
        let image = ImageRef::parse(&label);
        if image.tag.is_some() || image.digest.is_some() || !image.is_valid() {
            b.report(b.error_at(
                "",
                "this label must be one image's name, without a tag, a digest or a `*`",
            ));
        }
        let (versions, pin, ignore) = (versions(b), b.get("pin"), b.get("ignore"));
        let policy = ImagePolicy {
            versions,
            pin,
            ignore,
            is_inherited: false,
            label: Spanned::find_in(b, "", label.clone()),
        };
        if all.insert(image.full_repository(), policy).is_some() {
            b.report(b.error_at("", format!("there is already a block for image `{label}`")));
        }
    });
    all
}

fn versions(b: &mut Reader) -> Versions {
    let (range, pattern) = (b.get::<Option<String>>("range"), b.get::<Option<String>>("pattern"));
    let (setting, read) = match (range, pattern) {
        (None, None) => return Versions::SameMajor,
        (Some(_), Some(_)) => {
            ("pattern", Err("an image has either `range` or `pattern`".to_owned()))
        }
        (Some(range), None) => {
            let invalid = |why| format!("this is not a range of versions, such as \"^1.4\": {why}");
            ("range", VersionRange::new(&range).map(Versions::Range).map_err(invalid))
        }
        (None, Some(pattern)) => ("pattern", compile_regex(&pattern).map(Versions::Pattern)),
    };
    read.unwrap_or_else(|why| {
        b.report(b.error_at(setting, why));
        Versions::SameMajor
    })
}
