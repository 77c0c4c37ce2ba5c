//! What the readers read from.

use crate::api::client::Client;
use crate::gitops::reconcile::{PassError, ReconcileError};
use crate::gitops::status::Selection;
use crate::model::{Redacted, Redactor};

#[derive(Clone)]
pub struct Target {
    pub client: Client,
    pub selection: Selection,
    pub redactor: Redactor,
}

impl Target {
    pub fn failure(&self, error: impl Into<ReconcileError>) -> Redacted {
        PassError::new(error, &self.redactor).message
    }
}
