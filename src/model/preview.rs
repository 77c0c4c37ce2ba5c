//! A preview: a copy of a source for one pull request, in a namespace of its own.

use serde::{Deserialize, Serialize};

use super::{Job, Nanos};

/// The key of a job's `meta` that names its preview.
const META_KEY: &str = "trueup_preview";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    /// The environment's name, which is also its namespace.
    pub name: String,
    /// The label of its `environment` block.
    pub pattern: String,
    /// The name of the source that it is a copy of. For a listed source, it is that of the listing one.
    pub source: String,
    pub ttl: Nanos,
    pub max: usize,
    pub url: Option<String>,
}

impl Preview {
    /// The owner of the namespace. A listed source has an owner of its own for its jobs.
    pub fn owner(&self) -> String {
        format!("{}@{}", self.source, self.name)
    }
}

impl Job {
    pub fn is_preview(&self) -> bool {
        self.meta.contains_key(META_KEY)
    }

    /// Every namespace sees a Consul service, and a high priority can evict other jobs, so a preview has neither.
    pub fn make_preview(&mut self, name: &str) {
        self.meta.insert(META_KEY.to_owned(), name.to_owned());
        self.priority = self.priority.map(|it| it.min(Self::default().priority()));
        for group in self.task_groups.iter_mut() {
            let of_tasks = group.tasks.iter_mut().flat_map(|it| it.services.iter_mut());
            for service in of_tasks.chain(group.services.iter_mut()) {
                if service.provider() == "consul" {
                    service.provider = "nomad".to_owned();
                }
            }
        }
    }
}
