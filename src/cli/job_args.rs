//! Naming a job that the cluster has, for the commands that look at or act on one.

use std::collections::BTreeSet;

use super::connection::Connection;
use super::diagnostics;
use super::exit::{Exit, Failure};
use super::target::TargetArgs;
use crate::api::JobStub;
use crate::api::client::Client;
use crate::gitops::plan::{Intent, Observed};
use crate::gitops::reconcile::Observer;
use crate::gitops::source::Source;
use crate::model::{DEFAULT_NAMESPACE, JobKey};

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The job's namespace, where several have a job of that name
    #[arg(long, env = "NOMAD_NAMESPACE", hide_env_values = true, value_name = "NAME")]
    namespace: Option<String>,

    /// Take the address from this environment of ./trueup.hcl
    #[arg(long = "env", value_name = "NAME")]
    environment: Option<String>,

    #[command(flatten)]
    target: TargetArgs,
}

impl ClusterArgs {
    pub async fn connect(&self) -> Result<Connection, Failure> {
        self.target()?.connect().await
    }

    pub fn target(&self) -> Result<super::target::Target, Failure> {
        let in_repository = self.address_in_repository()?;
        let target = self.target.resolve(in_repository.as_deref())?;
        target.announce();
        Ok(target)
    }

    fn address_in_repository(&self) -> Result<Option<String>, Failure> {
        if self.environment.is_none() && !std::path::Path::new("trueup.hcl").exists() {
            return Ok(None);
        }
        let source = Source { environment: self.environment.clone(), ..Source::at(".") };
        Ok(source.load_owner().map_err(diagnostics::failure)?.1.address)
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|name| !name.is_empty() && *name != "*")
    }

    /// Also finds a job that the cluster has lost, as long as a source owns it.
    pub async fn find_owned(&self, client: &Client, name: &str) -> Result<JobKey, Failure> {
        let Observed { jobs, records, .. } =
            Observer::default().observe(client, &Intent::default()).await?;
        let mut keys =
            Vec::from_iter(BTreeSet::from_iter(jobs.into_keys().chain(records.into_keys())));
        self.pick(client, &keys, name).await.map(|nth| keys.swap_remove(nth))
    }

    /// `name` is a job's id, or `namespace/id` as output shows it.
    pub async fn find(&self, client: &Client, name: &str) -> Result<JobStub, Failure> {
        let mut jobs = client.jobs().await?;

        let keys: Vec<_> = jobs.iter().map(JobStub::key).collect();
        self.pick(client, &keys, name).await.map(|nth| jobs.swap_remove(nth))
    }

    /// A job is not called missing from a namespace that the token cannot see.
    async fn pick(&self, client: &Client, jobs: &[JobKey], name: &str) -> Result<usize, Failure> {
        let picked = pick(jobs, name, self.namespace());
        if picked.is_err() {
            let in_name = name.split_once('/').map(|(namespace, _)| namespace);
            client
                .check_sight_of_jobs(self.namespace().or(in_name).unwrap_or(DEFAULT_NAMESPACE))
                .await?;
        }
        picked
    }
}

fn pick(jobs: &[JobKey], name: &str, namespace: Option<&str>) -> Result<usize, Failure> {
    let exact = JobKey::new(namespace.unwrap_or(DEFAULT_NAMESPACE), name);
    let qualified = |job: &JobKey| format!("{}/{}", job.namespace, job.id) == name;
    if let Some(nth) =
        jobs.iter().position(|job| *job == exact).or_else(|| jobs.iter().position(qualified))
    {
        return Ok(nth);
    }
    let same_id: Vec<_> = jobs.iter().enumerate().filter(|(_, job)| job.id == name).collect();
    let names = || {
        same_id.iter().map(|(_, job)| format!("{}/{}", job.namespace, job.id)).collect::<Vec<_>>()
    };
    let missing = Failure::new(Exit::Invalid, format!("there is no job {exact}"));
    match (&same_id[..], namespace) {
        ([(nth, _)], None) => Ok(*nth),
        ([], _) => {
            let near =
                jobs.iter().map(|job| (strsim::damerau_levenshtein(&job.id, name), job)).min();
            Err(match near.filter(|(distance, _)| *distance <= 2) {
                Some((_, job)) => missing.hint(format!("did you mean {job}?")),
                None => missing,
            })
        }
        _ => Err(missing.hint(format!("did you mean {}?", names().join(" or ")))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_one_job_or_is_refused() {
        let jobs = [("default", "web"), ("a", "web"), ("a", "db"), ("b", "db"), ("a", "cache")];
        let jobs = jobs.map(|(namespace, id)| JobKey::new(namespace, id));
        let pick =
            |name, namespace| pick(&jobs, name, namespace).map_err(|failure| failure.hint.unwrap());
        assert_eq!(pick("web", None), Ok(0));
        assert_eq!(pick("web", Some("a")), Ok(1));
        assert_eq!(pick("b/db", None), Ok(3));
        assert_eq!(pick("cache", None), Ok(4));
        assert_eq!(pick("db", None), Err("did you mean a/db or b/db?".into()));
        assert_eq!(pick("cache", Some("b")), Err("did you mean a/cache?".into()));
        assert_eq!(pick("wbe", None), Err("did you mean a/web?".into()));
    }
}
