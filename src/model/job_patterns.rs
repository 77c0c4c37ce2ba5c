//! The patterns of `--job`, which narrow a run to some jobs.

use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use super::ids::JobKey;

/// A pattern matches a job's `id` or its `namespace/id`. Without any, every job is selected.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct JobPatterns {
    texts: Vec<String>,
    globs: GlobSet,
}

impl JobPatterns {
    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    pub fn selects(&self, job: &JobKey) -> bool {
        self.is_empty() || self.matching(job).next().is_some()
    }

    /// The patterns that match none of these jobs.
    pub fn unmatched<'a>(&self, jobs: impl IntoIterator<Item = &'a JobKey>) -> Vec<String> {
        let mut left = self.texts.clone();
        for job in jobs.into_iter().take_while(|_| !self.is_empty()) {
            self.matching(job).for_each(|text| left.retain(|it| it != text));
        }
        left
    }

    fn matching(&self, job: &JobKey) -> impl Iterator<Item = &String> {
        job.labels()
            .into_iter()
            .flat_map(|name| self.globs.matches(name))
            .map(|nth| &self.texts[nth])
    }
}

impl PartialEq for JobPatterns {
    fn eq(&self, other: &Self) -> bool {
        self.texts == other.texts
    }
}

impl TryFrom<Vec<String>> for JobPatterns {
    type Error = String;

    fn try_from(texts: Vec<String>) -> Result<Self, String> {
        let globs = texts.iter().map(|it| GlobBuilder::new(it).literal_separator(true).build());
        let globs = globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        Ok(Self { globs: globs.map_err(|error| error.kind().to_string())?, texts })
    }
}

impl From<JobPatterns> for Vec<String> {
    fn from(patterns: JobPatterns) -> Self {
        patterns.texts
    }
}
