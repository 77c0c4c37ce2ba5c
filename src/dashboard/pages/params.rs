//! What an address or a form can say. All of a page's state is here, so a link gives the same view.

use serde::Deserialize;

use crate::dashboard::actions::Action;
use crate::dashboard::read::cluster::address_of;
use crate::gitops::status::JobStatus;
use crate::model::DEFAULT_NAMESPACE;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Params {
    pub id: String,
    pub namespace: String,
    /// The words to search for.
    pub q: String,
    pub state: String,
    pub source: String,
    pub kind: String,
    pub alloc: String,
    pub task: String,
    /// The first is 0.
    pub page: usize,
    pub action: Option<Action>,
    pub version: Option<u64>,
    pub seen: Option<u64>,
    /// It tells one confirmation from another.
    pub once: String,
}

impl Params {
    /// It has the job's name as that is shown, so no address holds a secret.
    pub fn of_job(job: &JobStatus) -> Self {
        let namespace = Some(&*job.subject.namespace).filter(|it| *it != DEFAULT_NAMESPACE);
        Self {
            id: address_of(job),
            namespace: namespace.unwrap_or_default().to_owned(),
            ..Self::default()
        }
    }

    /// The address of a page with these parameters.
    pub fn at(&self, path: &str) -> String {
        let Self {
            id, namespace, q, state, source, kind, alloc, task, page, action, version, ..
        } = self;
        let [page, version] = [(*page > 0).then_some(*page as u64), *version]
            .map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        let all = [
            ("action", action.map_or("", |it| it.names().0)),
            ("id", id),
            ("namespace", namespace),
            ("source", source),
            ("state", state),
            ("kind", kind),
            ("alloc", alloc),
            ("task", task),
            ("q", q),
            ("page", &page),
            ("version", &version),
        ];
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        match query.extend_pairs(all.into_iter().filter(|it| !it.1.is_empty())).finish() {
            query if query.is_empty() => path.to_owned(),
            query => format!("{path}?{query}"),
        }
    }

    pub fn search(&self) -> Search {
        Search(self.q.to_lowercase().split_whitespace().map(str::to_owned).collect())
    }
}

/// Words that must all occur, in any case.
pub struct Search(Vec<String>);

impl Search {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn finds(&self, text: impl FnOnce() -> String) -> bool {
        self.is_empty() || {
            let text = text().to_lowercase();
            self.0.iter().all(|it| text.contains(it))
        }
    }
}
