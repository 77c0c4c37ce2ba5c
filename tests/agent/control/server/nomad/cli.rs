//! Nomad's own CLI against the embedded agent.

use std::ops::Deref;

use trueup::testing::{Background, CommandOutput, nomad_command, until};

use crate::support::target::{Job, Target};

struct Cli(Target<'static>);

impl Deref for Cli {
    type Target = Target<'static>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Cli {
    fn new() -> Self {
        Self(Target::embedded())
    }

    fn start(&self, words: &str) -> Background {
        let address = format!("unix://{}/agent.sock", self.data_dir.display());
        Background::start(
            nomad_command(&self.repo).env("NOMAD_ADDR", address).args(words.split(' ')),
        )
    }

    #[track_caller]
    fn exits(&self, code: i32, words: &str) -> CommandOutput {
        self.start(words).finish().exits(code).never_says("panic")
    }

    #[track_caller]
    fn nomad(&self, words: &str) -> CommandOutput {
        self.exits(0, words).never_says("Error").never_says("Couldn't")
    }

    #[track_caller]
    fn submit(&self, job: &Job) -> CommandOutput {
        self.put(job);
        self.nomad(&format!("job run {}.nomad.hcl", job.name))
    }

    fn short_id(&self, path: &str) -> String {
        self.get(path)["ID"].as_str().unwrap()[..8].to_owned()
    }
}

#[test]
#[ignore = "needs nomad"]
fn a_service_is_planned_run_changed_and_stopped() {
    let cli = Cli::new();
    let job = cli.service("web", "one");
    cli.put(&job.group("count = -1"));
    cli.exits(1, "job validate web.nomad.hcl").says("count");
    cli.put(&job);
    cli.nomad("job validate web.nomad.hcl").says("successful");
    cli.exits(1, "job plan web.nomad.hcl")
        .says("+ Job: \"web\"")
        .says("(1 create)")
        .says("-check-index 0");
    cli.submit(&job).says("created: node").says("Deployment completed successfully");
    cli.nomad("job plan web.nomad.hcl").says("1 ignore");
    cli.exits(1, "job run -check-index 1 web.nomad.hcl").says("conflicting job modify index");
    cli.nomad("job status").says("web").says("running");
    cli.nomad("job status -evals we").says("Latest Deployment").says("job-register");
    cli.nomad("status web").says("Allocations");
    assert_eq!(cli.nomad("job inspect web").json()["Job"]["ID"], "web");
    cli.nomad("job allocs web").says(&cli.allocs("web", "running")[0][..8]);
    cli.nomad("job deployments web").says("successful");

    cli.put(&cli.service("web", "two"));
    cli.exits(1, "job plan web.nomad.hcl").says("1 create/destroy update").says("config.args");
    cli.nomad("job run web.nomad.hcl");
    cli.nomad("job history -p web").says("Version     = 1").says("config.args");
    cli.nomad("job revert web 0").says("Deployment completed successfully");
    assert_eq!(cli.notes(), ["one", "two", "one"]);
    cli.nomad("job scale web 2").says("Deployment completed successfully");
    cli.nomad("job run -preserve-counts web.nomad.hcl");
    assert_eq!(cli.allocs("web", "running").len(), 2);
    cli.nomad("job stop web");
    until("it has stopped", || cli.allocs("web", "running").is_empty().then_some(()));
    cli.nomad("job start web").says("Deployment completed successfully");
    cli.nomad("job stop -purge web");
    cli.exits(1, "job status web").says("No job(s)");
}

#[test]
#[ignore = "needs nomad"]
fn deployments_are_promoted_and_failed() {
    let cli = Cli::new();
    let version = |word| cli.service("shop", word).update("canary = 1");
    cli.apply(&version("one")).exits(0);
    cli.apply(&version("two")).exits(9);
    let id = cli.short_id("/v1/job/shop/deployment");
    cli.nomad("deployment list").says("requires manual promotion");
    cli.nomad(&format!("deployment status {id}")).says("Canaries");
    cli.nomad(&format!("deployment promote {id}")).says("Deployment completed successfully");
    cli.apply(&version("three")).exits(9);
    // Nomad's CLI exits 1 when this works.
    cli.exits(1, &format!("deployment fail {}", cli.short_id("/v1/job/shop/deployment")))
        .says("marked as failed");
}

#[test]
#[ignore = "needs nomad"]
fn batch_jobs_are_launched_and_collected() {
    let cli = Cli::new();
    let resize = cli
        .batch("resize", "cat local/input >> $NOTES")
        .task("dispatch_payload {\n file = \"input\"\n}");
    cli.submit(&resize.head("parameterized {\n meta_optional = [\"size\"]\n}"));
    cli.write("input", "picture\n");
    let dispatch = || {
        cli.nomad("job dispatch -meta size=3 -idempotency-token t resize input")
            .says("resize/dispatch-")
            .stdout
    };
    assert_eq!(dispatch().lines().next(), dispatch().lines().next());
    until("the child has run", || cli.notes().pop());
    let nightly =
        cli.batch("nightly", "echo ran >> $NOTES").head("periodic {\n crons = [\"0 3 29 2 *\"]\n}");
    cli.submit(&nightly).says("next launch time");
    cli.nomad("job plan nightly.nomad.hcl").says("next periodic launch would be at");
    cli.nomad("job periodic force nightly").says("finished with status \"complete\"");
    let dead = |job| cli.get(&format!("/v1/job/{job}/summary"))["Children"]["Dead"] == 1;
    until("both children have ended", || (dead("nightly") && dead("resize")).then_some(()));
    assert_eq!(cli.notes(), ["picture", "ran"]);
    cli.nomad("job status nightly").says("nightly/periodic-");
    cli.nomad("job status resize").says("resize/dispatch-");
    cli.nomad("system gc");
    cli.nomad("job status").never_says("nightly/").never_says("resize/");

    cli.put(&cli.batch("huge", "true").memory(9_000_000));
    cli.exits(1, "job plan huge.nomad.hcl").says("\"memory\" exhausted on 1 nodes");
    cli.exits(2, "job run huge.nomad.hcl").says("waiting for additional capacity");
    cli.nomad("job status huge").says("Placement Failure");
    cli.nomad("eval list").says("blocked");
}

#[test]
#[ignore = "needs nomad"]
fn an_allocation_is_looked_into_signalled_and_restarted() {
    let cli = Cli::new();
    let script = "trap 'echo got HUP' HUP; echo inside >local/file; echo hello; echo up >>$NOTES; \
                  while :; do sleep 0.2; done";
    let service = "network {\n port \"http\" {}\n}\nservice {\n name = \"site\"\n provider = \"nomad\"\n \
                   port = \"http\"\n tags = [\"blue\"]\n}";
    cli.submit(&cli.service("web", "").script(script).group(service));
    until("it is up", || cli.notes().pop());
    let id = &cli.allocs("web", "running")[0][..8];
    let address = format!("127.0.0.1:{}", cli.port("web", "http"));
    cli.nomad(&format!("alloc status {id}"))
        .says("Task \"main\" is \"running\"")
        .says(&address)
        .says("/64 MiB");
    cli.nomad(&format!("alloc status -verbose -stats {id}")).says("Memory Stats");
    cli.nomad(&format!("alloc logs {id}")).says("hello");
    cli.nomad(&format!("alloc fs {id} main/local")).says("-rw-");
    cli.nomad(&format!("alloc fs {id} main/local/file")).says("inside");
    cli.nomad(&format!("alloc exec -t=false {id} cat local/file")).says("inside");
    cli.exits(1, &format!("alloc exec -t=false {id} false"));
    cli.nomad("service list").says("site").says("[blue]");
    cli.nomad("service info site").says(&address);

    let follower = cli.start(&format!("alloc logs -f {id}"));
    until("the follower shows a new line", || {
        cli.nomad(&format!("alloc signal -s SIGHUP {id}"));
        follower.output().contains("got HUP").then_some(())
    });
    cli.nomad(&format!("alloc restart -task main {id}"));
    until("it has started again", || (cli.notes().len() == 2).then_some(()));
    cli.nomad(&format!("alloc stop {id}"));
    until("another has taken its place", || (cli.notes().len() == 3).then_some(()));
}

#[test]
#[ignore = "needs nomad"]
fn nodes_servers_and_variables_are_operated() {
    let cli = Cli::new();
    cli.apply(&cli.service("web", "up")).exits(0);
    let node = &cli.get("/v1/nodes")[0]["ID"].as_str().unwrap()[..8].to_owned();
    cli.nomad("node status").says(node).says("eligible").says("ready");
    cli.nomad(&format!("node status {node}"))
        .says("Host Resource Utilization")
        .says("64 MiB/")
        .says("running");
    cli.nomad(&format!("node status -verbose -stats {node}")).says("kernel.name");
    cli.nomad(&format!("node drain -enable -yes -force {node}")).says("Drain complete");
    assert!(cli.allocs("web", "running").is_empty());
    cli.nomad("node status").says("ineligible");
    cli.nomad(&format!("node drain -disable -yes {node}"));
    until("it runs again", || cli.allocs("web", "running").pop());
    cli.nomad("server members").says("alive").says("true");
    cli.nomad("operator raft list-peers").says("leader");

    cli.nomad("var put shop/db user=app");
    cli.exits(1, "var put shop/db user=other");
    assert_eq!(cli.nomad("var get -item user shop/db").stdout.trim(), "app");
    cli.nomad("var list shop").says("shop/db");
    cli.nomad("var purge shop/db");
    cli.exits(1, "var get shop/db").says("not found");

    std::fs::write(cli.path("pg.hcl"), "name = \"pg\"\ntype = \"host\"\nplugin_id = \"mkdir\"\n")
        .unwrap();
    cli.nomad(&format!("volume create -detach {}", cli.path("pg.hcl").display()));
    cli.nomad("volume status -type host").says("pg");
    let id = cli.get("/v1/volumes")[0]["ID"].as_str().unwrap().to_owned();
    cli.nomad(&format!("volume status -type host {id}")).says("mkdir");
    cli.nomad(&format!("volume delete -type host {id}"));
    assert_eq!(cli.get("/v1/volumes"), serde_json::json!([]));
    cli.exits(1, "plugin status").says("the trueup agent has no route");
}
