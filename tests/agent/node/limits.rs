//! Starts that can never work, and starts that wait too long.

use crate::support::agent::{Agent, AgentOptions};
use crate::support::blocks::{QUICK_RESTARTS, shell};
use crate::support::tasks::template;
use crate::support::text::assert_has;

const WAITS: &str = r#"{{ with nomadVar "nomad/jobs" }}{{ .key }}{{ end }}"#;

/// Submission cannot see these sizes, because only the node knows what the texts come to.
#[test]
fn a_start_that_can_never_work_fails_at_once_and_says_why() {
    let agent = Agent::start();
    let env = |text: &str| template("local/env", text, "env = true");
    let many = "{{ range loop 60 }}V{{ . }}={{ sprig_repeat 120000 \"x\" }}\n{{ end }}";
    let deep = format!("local/{}", "${NOMAD_ALLOC_ID}".repeat(8));
    let cases = [
        (env(r#"LONG={{ sprig_repeat 3000000 "x" }}"#), "the variable `LONG` has 3000005 bytes"),
        (env(many), "the environment and the arguments have"),
        (
            template("local/x", "{{ range loop 200 }}{{ file (print .) }}{{ end }}", ""),
            "more than 100 files",
        ),
        (template("DEEP", "x", "").replace("DEEP", &deep), "File name too long"),
    ];
    for (nth, (more, cause)) in cases.iter().enumerate() {
        let name = format!("job{nth}");
        agent.submit(&name, "type = \"batch\"", &[QUICK_RESTARTS, &shell("t", "true", more)]);
        let alloc = agent.ended(&name);
        assert_has(alloc.description(), cause);
        assert_eq!(alloc.task("t")["Restarts"], 0);
    }
}

#[test]
fn a_start_that_waits_is_given_up_and_names_what_it_waited_for() {
    let agent = Agent::start_with(AgentOptions {
        client: "input_timeout = \"2s\"".into(),
        ..AgentOptions::default()
    });
    let task = shell("t", "true", &template("local/x", WAITS, ""));
    let slow = agent.batch("slow", &[&task]);
    assert_has(
        slow.description(),
        "input_timeout, 2s: template local/x waits for variable nomad/jobs",
    );
    let late = agent.batch("late", &["max_run_duration = \"100ms\"", &task]);
    assert_has(late.description(), "Did not start within max_run_duration, 100ms");
}
