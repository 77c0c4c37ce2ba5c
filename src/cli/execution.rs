//! Shows a plan, asks before it removes anything, executes it, and prints the summary.

use std::io::{IsTerminal, Write};

use super::exit::{Exit, Failure};
use super::output::{self, count};
use super::reporter::{self, Format, Reporter};
use super::wait_args::WaitArgs;
use super::{ci, plan_view, prepare};
use crate::api::client::Client;
use crate::gitops::commit_status::CommitStatuses;
use crate::gitops::outcome;
use crate::gitops::plan::{Action, Plan};
use crate::gitops::reconcile::execute;
use crate::model::Secrets;

pub struct Execution<'a> {
    pub client: &'a Client,
    pub secrets: &'a Secrets,
    pub wait: &'a WaitArgs,
    pub may_ask: bool,
    pub detach: bool,
}

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

impl Execution<'_> {
    pub async fn run(&self, plan: &Plan, statuses: &CommitStatuses) -> Result<Exit, Failure> {
        prepare::print_warnings(plan, self.secrets);
        ci::summarize(|room| plan_view::markdown(plan, self.secrets, room / 2));
        match self.wait.format {
            Format::Text => output::result(&plan_view::text(plan, self.secrets)),
            Format::Json => reporter::emit("plan", plan_view::json(plan, self.secrets)),
        }
        let removals = plan.unblocked().filter(|step| step.action == Action::Remove).count();
        let variables = plan
            .variables
            .iter()
            .filter(|it| it.action == Action::Remove && it.blocked_by.is_none());
        let removals = [(removals, "job"), (variables.count(), "variable")];
        let removals =
            Vec::from_iter(removals.iter().filter(|it| it.0 > 0).map(|it| count(it.0, it.1)));
        if !removals.is_empty() && self.may_ask && has_terminal() {
            self.confirm(&removals.join(" and ")).await?;
        }
        let reporter = Reporter::new(self.wait.format, false);
        reporter.hide(self.secrets);
        statuses.begin(plan).await;
        let reports = execute(plan, &self.wait.waiter(self.client, &reporter)?, self.detach).await;
        let exit = reporter.print_summary(&reports);
        ci::summarize(|_| format!("**Outcome: {}.**\n", outcome::tally(&reports)));
        statuses.end(plan, &reports).await;
        Ok(exit)
    }

    async fn confirm(&self, removals: &str) -> Result<(), Failure> {
        let _ = write!(std::io::stderr(), "\nThis removes {removals}. Go on? [y/N] ");
        let read = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok());
        let timeout = self.wait.timeouts().timeout;
        match tokio::time::timeout(timeout.to_std(), read).await {
            Ok(Ok(Some(answer))) if matches!(&*answer.trim().to_lowercase(), "y" | "yes") => Ok(()),
            Ok(_) => Err(Failure::new(Exit::Refused, "not confirmed, so nothing was changed")),
            Err(_) => Err(Failure::new(
                Exit::TimedOut,
                format!("no answer within {timeout}, so nothing was changed"),
            )),
        }
    }
}
