//! Draws the commit that each source last applied, and the changes that are still waiting.

use serde_json::{Value, json};

use crate::api::record::{SourceRecord, Waiting};
use crate::cli::output::inert;
use crate::model::short_id;

fn revision(source: &SourceRecord) -> Option<&str> {
    source.state.applied.last().map(|commit| &*commit.id)
}

/// A source with nothing waiting gets no text, since its jobs' rows say all there is.
pub fn text(source: &SourceRecord) -> Option<String> {
    let at = revision(source).map(|id| format!(" at {}", short_id(id))).unwrap_or_default();
    let heading = format!("{}{at} has changes that are waiting:", source.owner);
    let waiting = source.waiting.iter().map(|it| format!("  {}: {}", it.resource, it.why));
    let more = (source.unlisted > 0)
        .then(|| format!("  and {} more, which `trueup plan` shows", source.unlisted));
    let lines = std::iter::once(heading)
        .chain(waiting)
        .chain(more)
        .map(|line| format!("{}\n", inert(&line)));
    (!source.waiting.is_empty()).then(|| lines.collect())
}

pub fn json(source: &SourceRecord) -> Value {
    let waiting = |Waiting { resource, why, .. }: &Waiting| json!({"kind": resource.kind, "name": resource.name, "namespace": resource.namespace, "why": why});
    json!({
        "owner": source.owner,
        "revision": revision(source),
        "rolled_back_to": source.state.rollback.as_ref().map(|it| &it.commit),
        "default_namespace": source.state.default_namespace,
        "waiting": Vec::from_iter(source.waiting.iter().map(waiting)),
    })
}
