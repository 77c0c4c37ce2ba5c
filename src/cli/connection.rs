//! Reaching a target: starting the embedded agent where that is the command's job, and reading a
//! stopped agent's state where it is not.

use async_trait::async_trait;

use super::exit::{Exit, Failure};
use super::output::{self, inert};
use super::target::Target;
use crate::agent::{self, Started, Stored};
use crate::api::client::{Answer, Client, ClientError};
use crate::api::record::Record;
use crate::api::{JobPreview, JobStub, PreviewRequest};
use crate::gitops::plan::{Detail, shell_word};
use crate::gitops::reconcile::Lookout;
use crate::host::{DataDir, Socket};
use crate::model::{JobKey, Variable};

pub struct Connection {
    pub client: Client,
    /// The embedded agent answers, not Nomad.
    pub is_embedded: bool,
    _socket: Option<Socket>,
}

impl Target {
    /// Every command that has a target says which.
    pub fn announce(&self) {
        output::progress(&inert(&format!("target: {self}")));
        if let Self::Network { withheld_credentials: true, .. } = self {
            output::progress(
                "warning: the token and client certificate are not sent to an address that only \
                 trueup.hcl names; set NOMAD_ADDR to it as well",
            );
        }
    }

    /// The data folder of a local target whose agent is not running.
    pub fn stopped_agent(&self) -> Result<Option<&DataDir>, Failure> {
        match self {
            Self::Local(data_dir) => Ok(data_dir.agent_pid()?.is_none().then_some(data_dir)),
            _ => Ok(None),
        }
    }

    pub async fn connect_or_start(&self) -> Result<Connection, Failure> {
        if let Self::Local(data_dir) = self
            && agent::ensure_running(data_dir).await? == Started::Now
        {
            let default =
                DataDir::locate(None).is_ok_and(|default| default.path() == data_dir.path());
            let flag = format!(" --data-dir {}", shell_word(&data_dir.path().to_string_lossy()));
            let command = format!("trueup agent stop{}", if default { "" } else { &flag });
            output::progress(&inert(&format!(
                "started the agent in the background; to stop it: {command}"
            )));
        }
        self.connect().await
    }

    pub async fn connect(&self) -> Result<Connection, Failure> {
        if let Some(data_dir) = self.stopped_agent()? {
            let message = format!(
                "no agent runs on {}, so the state of its tasks is unknown",
                data_dir.path().display()
            );
            return Err(Failure::new(Exit::Unreachable, message)
                .hint("`trueup apply` or `trueup agent` starts it"));
        }
        let name = self.to_string();
        let (client, socket) = match self {
            Self::Local(data_dir) => {
                agent::wait_until_ready(data_dir).await?;
                let socket = data_dir.socket()?;
                (Client::on_socket(&socket.path, &name), Some(socket))
            }
            Self::Socket(path) => (Client::on_socket(path, &name), None),
            Self::Network { remote, .. } => (Client::on_network(remote, &name), None),
        };
        let client = client
            .map_err(|why| Failure::new(Exit::Invalid, format!("cannot use {name}: {why}")))?;
        let agent = match client.agent().await {
            // A proxy in front of Nomad may answer an unknown route in any way.
            Err(ClientError::Unexpected { .. } | ClientError::Denied { .. }) => None,
            agent => agent?,
        };
        if let Some(agent) = agent.as_ref().filter(|agent| agent.version != agent::VERSION) {
            output::progress(&inert(&format!(
                "warning: the agent is version {} and this command {}; after `trueup agent stop`, the \
                 next apply starts the new one, and tasks keep running",
                agent.version,
                agent::VERSION
            )));
        }
        Ok(Connection { client, is_embedded: agent.is_some(), _socket: socket })
    }
}

#[async_trait]
impl Lookout for Stored {
    async fn jobs(&self) -> Answer<Vec<JobStub>> {
        Ok(Stored::jobs(self))
    }

    async fn records(&self, _want_items: bool) -> Answer<Vec<Variable>> {
        Ok(self
            .variables()
            .filter(|it| it.path.starts_with(Record::PATH_PREFIX))
            .cloned()
            .collect())
    }

    async fn variables_under(&self, prefix: &str) -> Answer<Vec<Variable>> {
        Ok(self.variables().filter(|it| it.path.starts_with(prefix)).cloned().collect())
    }

    async fn stands_in_for_consul(&self) -> bool {
        Stored::stands_in_for_consul(self)
    }

    async fn items_of(&self, variable: &Variable) -> Answer<Option<Variable>> {
        Ok(Some(variable.clone()))
    }

    async fn detail(&self, key: &JobKey, _: bool) -> Answer<Option<Detail>> {
        Ok(self.job(key).map(|job| Detail { job, deployments: self.deployments(key) }))
    }

    async fn preview(&self, request: PreviewRequest) -> Answer<Vec<JobPreview>> {
        Ok(Stored::preview(self, request))
    }
}
