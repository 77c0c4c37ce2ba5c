//! Draws the list of images, as a table or as JSON.

use serde_json::{Value, json};

use crate::cli::output::{inert, table};
use crate::gitops::images::{Image, Inventory, State, Version};

const FORMAT_VERSION: u32 = 1;
const SHORT_DIGEST_CHARS: usize = "sha256:".len() + 12;

/// The state's name for programs, and why the image has it.
fn describe(image: &Image) -> (&'static str, Option<&str>) {
    match &image.state {
        State::UpToDate => ("up_to_date", None),
        State::Outdated(_) => ("outdated", None),
        State::Skipped(why) => ("skipped", Some(why)),
        State::Untraced(_, why) => ("untraced", Some(why)),
        State::Rejected(_, why) => ("rejected", Some(why)),
        State::Unknown(why) => ("unknown", Some(why)),
        State::NotAsked => ("unknown", None),
    }
}

pub fn short(version: &Version) -> String {
    let digest = version.digest.as_ref().map(|it| it.chars().take(SHORT_DIGEST_CHARS).collect());
    Version { digest, ..version.clone() }.to_string()
}

pub fn text(inventory: &Inventory) -> String {
    if inventory.images.is_empty() {
        return if inventory.errors.is_empty() { "No job has an image.\n" } else { "" }.to_owned();
    }
    let mut rows =
        vec![["IMAGE", "CURRENT", "NEWEST", "JOBS", "STATE"].map(str::to_owned).to_vec()];
    for image in &inventory.images {
        let within =
            Some(Vec::from_iter(image.environments()).join(", ")).filter(|it| !it.is_empty());
        let jobs = Vec::from_iter(image.jobs()).join(", ")
            + &within.map(|it| format!(" ({it})")).unwrap_or_default();
        let state = match describe(image) {
            (name, Some(why)) => format!("{name}: {why}"),
            (name, None) if image.places.is_empty() => name.replace('_', " "),
            (name, None) => {
                format!("{name}, in {}", Vec::from_iter(image.places.iter().cloned()).join(", "))
            }
        };
        let redacted = |version: &Version| inventory.redactor.redact(version).to_string();
        let show =
            |it: &Version| if redacted(it) == it.to_string() { short(it) } else { redacted(it) };
        let cells = [
            image.repository.clone(),
            show(&image.current),
            image.newest().map_or("?".to_owned(), show),
            jobs,
            state,
        ];
        rows.push(
            cells.iter().map(|it| inert(&inventory.redactor.redact(it)).into_owned()).collect(),
        );
    }
    table(&rows)
}

pub fn json(inventory: &Inventory) -> Value {
    let redact = |text: &dyn std::fmt::Display| inventory.redactor.redact(text);
    let entry = |image: &Image| {
        let (state, why) = describe(image);
        json!({
            "image": redact(&image.repository),
            "current": redact(&image.current),
            "newest": image.newest().map(|it| redact(it)),
            "jobs": Vec::from_iter(image.jobs().iter().map(|it| redact(it))),
            "environments": image.environments(),
            "state": state,
            "why": why.map(|it| redact(&it)),
            "written_in": image.places,
        })
    };
    json!({"format_version": FORMAT_VERSION, "images": Vec::from_iter(inventory.images.iter().map(entry))})
}
