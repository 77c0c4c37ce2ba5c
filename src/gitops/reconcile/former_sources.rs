//! Finds the sources whose folder has left a `sources` list. No pass reads them any more, so none removes
//! their jobs.

use super::reader::ClusterReader;
use crate::api::client::ClientResult;
use crate::api::record::{Record, SourceRecord};
use crate::gitops::plan::{Intent, Observed, Scope, shell_quote};
use crate::model::{SourceList, short_id};

pub async fn former_source_warnings(
    reader: &dyn ClusterReader,
    list: &SourceList,
    intent: &Intent,
    observed: &Observed,
) -> ClientResult<Vec<String>> {
    let current =
        Vec::from_iter(list.owners.values().flatten().map(|it| SourceRecord::path_of(it)));
    let mut warnings = Vec::new();
    for listed in reader
        .variables_under(SourceRecord::PATH_PREFIX, false)
        .await?
        .iter()
        .filter(|it| !current.contains(&it.path))
    {
        let record =
            reader.with_items(listed).await?.and_then(|it| SourceRecord::from_variable(&it).ok());
        let Some(SourceRecord { owner, state, .. }) = record else { continue };
        let Some(folder) = state.origins.last().and_then(|it| list.former_folder(&owner, it))
        else {
            continue;
        };
        if !observed.records_of(&owner).any(|it| it.is_owned()) {
            continue;
        } else if let Some(preview) = &intent.preview {
            warnings.extend((intent.scope != Scope::Destroy).then(|| format!(
                "{folder} is no longer listed or lacks `environment {:?}`, and the jobs of {owner} stay until the preview is removed",
                preview.pattern
            )));
        } else {
            let at = state
                .applied
                .last()
                .map(|it| format!(" --ref {}", short_id(&it.id)))
                .unwrap_or_default();
            warnings.push(format!(
                "{}, and the jobs of {owner} are left running; `trueup destroy{at} --path {}`, with the same source options, stops them",
                list.absence_of(folder), shell_quote(folder)
            ));
        }
    }
    Ok(warnings)
}
