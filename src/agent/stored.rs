//! The state of an agent that is not running, for commands that must start nothing.

use std::sync::Arc;

use super::control::raft::Condition;
use super::control::server::{Keyring, WriteError, catalogue, views};
use super::control::state::{Command, State};
use super::error::AgentError;
use super::node;
use super::routes::IS_A_WORKER;
use super::settings::read_settings;
use super::start_rules::{Found, Start};
use crate::api::{JobPreview, JobStub, PreviewRequest};
use crate::host::DataDir;
use crate::model::{Deployment, DynamicVolume, Job, JobKey, Time, Variable};

pub struct StoredState {
    state: State,
    variables: Vec<Variable>,
    /// There is no state yet, so this is an empty cluster of this one machine.
    pub is_new: bool,
}

impl StoredState {
    /// Reads the stored state, and updates it in memory with a fresh fingerprint of this machine
    /// and no drain.
    pub async fn read(data_dir: &DataDir) -> Result<Self, AgentError> {
        let (start, findings) = data_dir.check()?;
        if matches!(findings.membership, Found::Read(it) if it.member.raft_id.is_none()) {
            return Err(AgentError::Unreachable(IS_A_WORKER.to_owned()));
        }
        let file = data_dir.state_file();
        if let Start::WithoutLog(loss) = start {
            return Err(AgentError::Unreachable(format!(
                "{} {loss}; `trueup agent` copies the state from the other servers",
                file.display()
            )));
        }
        let (condition, mut state) = findings.store.map_err(AgentError::Invalid)?;
        let is_new = condition == Condition::Absent;
        let node = node::describe(data_dir.path(), &read_settings(data_dir, None)?).await;
        let undrain = Command::SetNodeDrain { node: node.id.clone(), drain: None };
        for command in [Command::PutNode(Arc::new(node)), undrain] {
            state.apply(command, Time::now()).map_err(WriteError::from)?;
        }
        let keyring = Keyring::in_folder(data_dir.path());
        let variables = state.variables().map(|it| keyring.open(it)).collect::<Result<_, _>>();
        Ok(Self { variables: variables.map_err(AgentError::at(&file))?, state, is_new })
    }

    pub fn jobs(&self) -> Vec<JobStub> {
        self.state.jobs().map(|(_, entry)| views::stub(&self.state, entry)).collect()
    }

    pub fn job(&self, key: &JobKey) -> Option<Job> {
        self.state.job(key).map(|entry| views::job(&self.state, entry, &entry.current))
    }

    pub fn deployments(&self, key: &JobKey) -> Vec<Deployment> {
        self.state
            .job(key)
            .into_iter()
            .flat_map(|entry| entry.deployments_since_purge())
            .cloned()
            .collect()
    }

    pub fn latest_job_deletion(&self) -> u64 {
        self.state.latest_job_deletion()
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.variables.iter()
    }

    pub fn volumes(&self) -> Vec<DynamicVolume> {
        self.state.volumes().filter(|it| it.is_current()).cloned().collect()
    }

    pub fn emulates_consul(&self) -> bool {
        catalogue::emulates_consul(&self.state)
    }

    pub fn preview(&self, request: PreviewRequest) -> Vec<JobPreview> {
        views::preview(self.state.clone(), request, Time::now())
    }
}
