//! One suite of scenarios, which must end alike on the embedded agent and on a real Nomad.
//!
//! Each scenario becomes three tests: on the embedded agent, on Nomad, and on Nomad with TLS and
//! ACLs. Scenarios that share a Nomad run at once, so each must use job names of its own.

mod health;
mod job_types;
mod nomad_pool;
mod objects;
mod ownership;
mod previews;
mod rollouts;
mod volumes;

/// Declares a test for each scenario in a Nomad mode. `$secured` turns TLS and ACLs on.
macro_rules! on_nomad {
    ($secured:literal, $($run:ident $file:ident::$name:ident,)*) => {
        $(#[test]
        #[ignore = "needs nomad"]
        fn $name() {
            use crate::gitops::reconcile::scenarios::{$file, nomad_pool};
            nomad_pool::$run($secured, $file::$name);
        })*
    };
}

/// Declares the tests. The word before each scenario is the function of `nomad_pool` that runs it.
macro_rules! scenarios {
    ($($run:ident $file:ident::$name:ident,)*) => {
        mod embedded {
            $(#[test]
            fn $name() {
                super::$file::$name(&crate::support::target::Target::embedded());
            })*
        }

        mod nomad {
            mod plain {
                on_nomad!(false, $($run $file::$name,)*);
            }

            mod with_tls_and_acls {
                on_nomad!(true, $($run $file::$name,)*);
            }
        }
    };
}

scenarios! {
    shared rollouts::a_service_is_created_changed_and_removed,
    shared rollouts::a_canary_awaits_promotion_and_names_the_command,
    shared rollouts::a_rollback_holds_the_spec_until_it_changes,
    shared rollouts::a_failed_rollout_and_its_revert_are_two_things,
    shared rollouts::a_rollout_that_cannot_succeed_fails_at_once,
    shared rollouts::a_check_that_never_passes_fails_the_rollout,
    shared rollouts::a_job_that_does_not_fit_says_why_and_its_fix_is_placed,
    shared rollouts::the_next_apply_takes_up_a_wait_that_timed_out,
    shared rollouts::a_restart_keeps_the_allocations,
    shared rollouts::a_service_that_waits_out_a_delay_is_started_now,
    shared rollouts::a_running_task_is_entered_and_followed,
    shared rollouts::a_watcher_deploys_each_change,
    shared rollouts::services_without_a_deployment_are_waited_for,
    shared job_types::a_failed_batch_job_holds_back_what_comes_after_it,
    shared job_types::a_batch_job_is_run_again_by_hand,
    shared job_types::system_jobs_run_on_the_node_and_roll,
    shared job_types::a_system_job_that_matches_no_node_is_unplaced,
    shared job_types::a_periodic_job_is_run_now,
    shared job_types::status_has_the_last_and_the_next_launch,
    shared job_types::a_parameterized_job_takes_meta_and_a_payload,
    shared job_types::a_job_changes_its_type,
    shared ownership::adopting_restarts_nothing_and_runs_nothing_again,
    shared ownership::drift_is_shown_and_healed,
    shared ownership::no_change_is_missed_and_none_stays_for_ever,
    shared ownership::a_saved_plan_does_not_overwrite_a_later_write,
    shared ownership::one_id_in_two_namespaces_is_two_jobs,
    shared ownership::a_renamed_job_takes_over_its_static_port,
    shared ownership::variables_are_kept,
    shared objects::a_namespace_a_pool_and_a_variable_come_first_and_go_last,
    shared ownership::dropping_an_instance_removes_only_that_one,
    shared previews::previews_are_bounded_expire_and_leave_nothing,
    shared volumes::a_volume_is_created_changed_kept_and_deleted,
    shared health::a_crash_loop_is_shown_told_once_and_remembered,
    shared health::a_restart_by_hand_is_no_crash,
    shared health::a_launch_that_is_stuck_or_dispatched_is_judged_too,
    shared health::a_failing_check_is_shown_and_holds_back_what_comes_after,
    shared health::the_command_for_a_missing_variable_mends_it,
    shared health::logs_of_an_ended_allocation_and_their_last_lines,
    shared health::deploys_and_drift_are_in_the_events,
    shared health::a_source_is_rolled_back_and_held,
    // These collect garbage, which would remove what the others look at.
    exclusive health::a_failed_launch_outlasts_garbage_collection,
    exclusive health::a_collected_batch_job_is_run_from_its_commit,
    exclusive ownership::a_collected_batch_job_does_not_run_again,
}
