//! Shows a plan, asks before it removes anything, executes it, and prints the summary.

use std::collections::BTreeSet;

use super::confirm::{self, has_terminal};
use super::exit::{Exit, Failure};
use super::output;
use super::reporter::{self, Format, Reporter};
use super::wait_args::WaitArgs;
use super::{ci, plan_view, prepare, summary};
use crate::api::client::Client;
use crate::gitops::commit_status::CommitStatuses;
use crate::gitops::outcome;
use crate::gitops::pass::{Pass, Prepared};
use crate::gitops::plan::{Action, Purpose};
use crate::gitops::reconcile::{Observer, Report, Waiter};
use crate::gitops::redact::ShownPlan;
use crate::model::short_id;

pub struct Execution<'a> {
    pub client: Client,
    pub wait: &'a WaitArgs,
    pub may_ask: bool,
    pub detach: bool,
    pub statuses: CommitStatuses,
}

/// `HEAD~1` in a clone that is behind is not what was meant, so both commits are named.
fn announce_rollback(prepared: &Prepared, plan: &ShownPlan) {
    if let Some((from, to)) = prepared.applied_commit().zip(plan.commit.as_ref())
        && plan.purpose == Purpose::Rollback
    {
        output::progress(&output::inert(&format!(
            "rolling back from {} to {} ({}: {})",
            short_id(from),
            short_id(&to.id),
            to.author,
            to.subject
        )));
    }
}

impl Execution<'_> {
    /// Prepares the pass and executes it. It is planned again if something else writes meanwhile.
    pub async fn run(&self, pass: &Pass) -> Result<Exit, Failure> {
        let prepared = pass.prepare(&self.client, &mut Observer::default()).await?;
        let plan = prepared.shown();
        let (reporter, waiter) = self.begin(&prepared, &plan).await?;
        let review = async |again: &Prepared| self.review(&again.shown(), Some(&plan)).await;
        let reports = pass.run(prepared, &waiter, self.detach, review).await;
        self.end(&plan, &reporter, reports).await
    }

    pub async fn only_show(&self, pass: &Pass) -> Result<Exit, Failure> {
        let prepared = pass.prepare(&self.client, &mut Observer::default()).await?;
        let plan = prepared.shown();
        announce_rollback(&prepared, &plan);
        // A plan counts as confirmed by itself, so nothing is asked.
        self.review(&plan, Some(&plan)).await?;
        Ok(if plan.steps.iter().any(|it| it.is_refused()) { Exit::Refused } else { Exit::Done })
    }

    /// Executes a saved plan, which is never planned again.
    pub async fn run_exactly(&self, prepared: &Prepared) -> Result<Exit, Failure> {
        let plan = prepared.shown();
        let (reporter, waiter) = self.begin(prepared, &plan).await?;
        let reports = prepared.execute(&waiter, self.detach).await;
        self.end(&plan, &reporter, reports.map_err(Failure::from)).await
    }

    async fn begin(
        &self,
        prepared: &Prepared,
        plan: &ShownPlan,
    ) -> Result<(Reporter, Waiter), Failure> {
        ci::summarize(|room| plan_view::markdown(plan, room / 2));
        announce_rollback(prepared, plan);
        self.review(plan, None).await?;
        self.statuses.begin(plan).await;
        let reporter = Reporter::new(self.wait.format, false);
        let waiter = self.wait.waiter(&self.client, reporter.events(prepared.redactor()))?;
        Ok((reporter, waiter))
    }

    async fn end(
        &self,
        plan: &ShownPlan,
        reporter: &Reporter,
        reports: Result<Vec<Report>, Failure>,
    ) -> Result<Exit, Failure> {
        if reports.is_err() {
            self.statuses.fail(plan).await;
        }
        let reports = reports?;
        let exit = reporter.print_summary(&reports);
        ci::summarize(|_| format!("**Outcome: {}.**\n", outcome::tally(&reports)));
        self.statuses.end(&self.client, plan, &reports).await;
        Ok(exit)
    }

    /// Prints the plan, and asks before it removes anything that the `confirmed` plan did not.
    async fn review(&self, plan: &ShownPlan, confirmed: Option<&ShownPlan>) -> Result<(), Failure> {
        prepare::print_warnings(plan);
        match self.wait.format {
            Format::Text => output::result(&plan_view::text(plan)),
            Format::Json => reporter::emit("plan", plan_view::json(plan)),
        }
        let removes = |plan: &ShownPlan| {
            let removed = plan.unblocked().filter(|step| step.action == Action::Remove);
            BTreeSet::from_iter(removed.map(|step| step.key.clone()))
        };
        let is_new = !removes(plan).is_subset(&confirmed.map(removes).unwrap_or_default());
        if is_new && self.may_ask && has_terminal() {
            let effect = if confirmed.is_some() {
                "the rest was not applied"
            } else {
                "nothing was changed"
            };
            self.confirm(&summary::count_by_kind(removes(plan).iter().map(|it| it.kind)), effect)
                .await?;
        }
        Ok(())
    }

    async fn confirm(&self, removals: &str, effect: &str) -> Result<(), Failure> {
        confirm::ask(&format!("This removes {removals}."), effect, self.wait.timeouts().timeout)
            .await
    }
}
