//! Turns a submitted job into the job that a server stores, and into its child jobs.

use std::collections::BTreeMap;

use super::{Identity, Job, Nanos, Time};

impl Job {
    /// Clears the fields that a server sets, except those that tie a child job to its parent.
    pub fn clear_server_fields(&mut self) {
        (self.status, self.status_description, self.stable) = (None, None, None);
        (self.version, self.submit_time) = (None, None);
        self.is_restricted = false;
        (self.create_index, self.modify_index, self.job_modify_index) = (None, None, None);
        let implied = Identity {
            name: "default".into(),
            audience: vec!["nomadproject.io".to_owned()].into(),
            ..Identity::default()
        };
        for task in self.task_groups.iter_mut().flat_map(|group| &mut group.tasks) {
            task.identity.take_if(|identity| **identity == implied);
        }
    }

    pub fn periodic_child(&self, at: Time) -> Self {
        Self { periodic: None, ..self.child(format!("periodic-{}", unix_seconds(at))) }
    }

    /// `payload` is in base64.
    pub fn dispatched_child(
        &self,
        at: Time,
        nonce: &str,
        meta: BTreeMap<String, String>,
        payload: Option<String>,
    ) -> Self {
        let mut child = self.child(format!("dispatch-{}-{nonce}", unix_seconds(at)));
        child.meta.extend(meta);
        Self { dispatched: true, payload, ..child }
    }

    fn child(&self, suffix: String) -> Self {
        let id = format!("{}/{suffix}", self.id);
        Self { name: id.clone(), id, parent_id: Some(self.id.clone()), ..self.clone() }
    }
}

/// The id of the job that launched this one, or else the id itself.
pub fn top_job_id(id: &str) -> &str {
    let split = |mark| Some(id.rsplit_once(mark)?.0);
    split("/periodic-").or_else(|| split("/dispatch-")).unwrap_or(id)
}

fn unix_seconds(time: Time) -> i64 {
    time.0 / Nanos::from_secs(1).0
}
