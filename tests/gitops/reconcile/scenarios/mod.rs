//! One suite of scenarios, with the same outcomes on the embedded agent and on real Nomad.

#![allow(clippy::unwrap_used)]

mod api;
mod job_types;
mod nomad;
mod ownership;
#[path = "../support/nomad.rs"]
mod real_nomad;
mod rollouts;
mod stage;
#[path = "../support/mod.rs"]
mod support;
mod traefik;

use stage::Stage;

type Scenario = (&'static str, fn(&Stage));

/// Each is a test of its own on the embedded agent. On Nomad they share one, which is slow to start.
macro_rules! scenarios {
    ($($file:ident::$name:ident,)*) => {
        const SCENARIOS: &[Scenario] = &[$((stringify!($name), $file::$name)),*];

        mod embedded {
            $(#[test]
            fn $name() {
                crate::$file::$name(&crate::Stage::embedded());
            })*
        }
    };
}

scenarios! {
    rollouts::a_service_is_created_changed_and_removed,
    rollouts::a_canary_awaits_promotion_and_names_the_command,
    rollouts::a_rollback_holds_the_spec_until_it_changes,
    rollouts::a_failed_rollout_and_its_revert_are_two_things,
    rollouts::a_rollout_that_cannot_succeed_fails_at_once,
    rollouts::a_check_that_never_passes_fails_the_rollout,
    rollouts::a_job_that_does_not_fit_says_why_and_its_fix_is_placed,
    rollouts::the_next_apply_takes_up_a_wait_that_timed_out,
    rollouts::a_restart_keeps_the_allocations,
    rollouts::a_running_task_is_entered_and_followed,
rollouts::a_watcher_deploys_each_change,
rollouts::services_without_a_deployment_are_waited_for,
    job_types::a_failed_batch_job_holds_back_what_comes_after_it,
    job_types::a_batch_job_is_run_again_by_hand,
    job_types::system_jobs_run_on_the_node_and_roll,
    job_types::a_system_job_that_matches_no_node_is_unplaced,
    job_types::a_periodic_job_is_run_now,
    job_types::a_parameterized_job_takes_meta_and_a_payload,
    job_types::a_change_of_type_is_refused,
    ownership::adopting_restarts_nothing_and_runs_nothing_again,
    ownership::drift_is_shown_and_healed,
    ownership::no_change_is_missed_and_none_stays_for_ever,
    ownership::a_saved_plan_does_not_overwrite_a_later_write,
    ownership::one_id_in_two_namespaces_is_two_jobs,
    ownership::variables_are_kept,
// Last, because on Nomad it would collect what the others look at.
    ownership::a_collected_batch_job_does_not_run_again,
}
