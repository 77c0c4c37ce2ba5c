//! Batch, system, periodic and parameterized jobs.

use crate::stage::Stage;

pub fn a_failed_batch_job_holds_back_what_comes_after_it(stage: &Stage) {
    let gate = stage.path("gate");
    stage.write("trueup.hcl", "job \"app\" {\n after = [\"migrate\"]\n}\n");
    stage.put(&stage.service("app", "app"));
    let script = format!(
        "echo migrate >> $NOTES; test -e {gate:?} || {{ echo table is locked >&2; exit 3; }}"
    );
    let failed = stage.apply(&stage.batch("migrate", &script)).exits(5);
    failed
        .says("task main: Exited with code 3")
        .says("| table is locked")
        .says("it comes after migrate");
    stage.run(&["apply"]).exits(8).says("--retry migrate");
    std::fs::write(gate, "").unwrap();
    stage.ok(&["apply", "--retry", "migrate"]).says("succeeded").says("healthy at version 0");
    stage.plan().exits(0);
    assert_eq!(stage.notes(), ["migrate", "migrate", "app"]);
}

pub fn a_batch_job_is_run_again_by_hand(stage: &Stage) {
    stage
        .apply(&stage.batch("report", "echo ran >> $NOTES").group("count = 2"))
        .exits(0)
        .says("succeeded");
    stage.ok(&["apply"]);
    assert_eq!(stage.notes().len(), 2);
    stage.ok(&["run", "report"]).says("succeeded");
    assert_eq!(stage.notes().len(), 4);
    stage.plan().exits(0);
}

pub fn system_jobs_run_on_the_node_and_roll(stage: &Stage) {
    let once =
        |word| stage.service("tune", "").kind("sysbatch").script(&format!("echo {word} >> $NOTES"));
    stage.write("trueup.hcl", "job \"shipper\" {\n after = [\"tune\"]\n}\n");
    for (version, [batch, service]) in [["a", "b"], ["c", "d"]].into_iter().enumerate() {
        stage.put(&once(batch));
        let applied = stage.apply(&stage.service("shipper", service).kind("system")).exits(0);
        applied.says("succeeded").says(&format!("healthy at version {version}"));
        stage.plan().exits(0);
    }
    stage.ok(&["run", "tune"]).says("succeeded");
    assert_eq!(stage.notes(), ["a", "b", "c", "d", "c"]);
    stage.plan().exits(0);
    for priority in [60, 70] {
        stage
            .apply(&once("c").head(&format!("priority = {priority}")))
            .exits(0)
            .says("succeeded")
            .never_says("meta");
    }
    stage.run(&["run", "shipper"]).exits(3).says("only batch jobs are run");
}

pub fn a_system_job_that_matches_no_node_is_unplaced(stage: &Stage) {
    let elsewhere = "constraint {\n attribute = \"${attr.kernel.name}\"\n value = \"plan9\"\n}";
    stage.put(&stage.service("nowhere", "up").kind("system").head(elsewhere));
    stage.put(&stage.service("never", "up").kind("sysbatch").head(elsewhere));
    stage.plan().exits(4);
    let applied = stage.run(&["apply", "--placement-timeout", "1s"]).exits(4);
    assert_eq!(applied.stdout.matches("cannot be placed: ").count(), 2, "{}", applied.output());
}

pub fn a_periodic_job_is_run_now(stage: &Stage) {
    let job = stage
        .batch("nightly", "echo ran >> $NOTES")
        .head("periodic {\n crons = [\"0 3 29 2 *\"]\n}");
    stage.apply(&job).exits(0).says("registered at version 0");
    assert!(stage.notes().is_empty());
    stage.ok(&["run", "nightly"]).says("nightly/periodic-").says("succeeded");
    assert_eq!(stage.notes(), ["ran"]);
    // The child is neither drift nor a stray.
    stage.plan().exits(0);
}

pub fn a_parameterized_job_takes_meta_and_a_payload(stage: &Stage) {
    let job = stage.batch("resize", "cat local/input >> $NOTES; exit $NOMAD_META_code");
    let job = job.head("parameterized {\n payload = \"required\"\n meta_required = [\"code\"]\n}");
    stage
        .apply(&job.task("dispatch_payload {\n file = \"input\"\n}"))
        .exits(0)
        .says("registered at version 0");
    stage.write("input.txt", "picture\n");
    let run = |meta| stage.run(&["run", "resize", "--payload", "input.txt", "--meta", meta]);
    run("code=0").exits(0).says("resize/dispatch-").says("succeeded");
    run("code=4").exits(5).says("Exited with code 4");
    run("colour=red").exits(3);
    assert_eq!(stage.notes(), ["picture", "picture"]);
    stage.plan().exits(0);
}

pub fn a_change_of_type_is_refused(stage: &Stage) {
    let job = stage.service("shape", "up").group("count = 0");
    stage.apply(&job).exits(0);
    stage.apply(&job.kind("batch")).exits(3).says("cannot update job from");
    stage.put(&job);
    stage.plan().exits(0);
}
