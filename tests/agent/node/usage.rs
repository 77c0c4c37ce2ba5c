//! Resource usage, compared with what the kernel reports.

use std::time::Instant;

use serde_json::Value;
use trueup::testing::{LocalImage, until};

use crate::support::agent::{Agent, AgentOptions, Alloc};
use crate::support::blocks::{container, script_config, shell, task};
use crate::support::cpu::allow_heavy_load;
use crate::support::http;
use crate::support::text::assert_has;

const MEBIBYTE: f64 = (1 << 20) as f64;

/// A script whose grandchild, `dd`, holds 100 MiB and keeps a core busy.
const CPU_AND_MEMORY_HOG: &str = "(sh -c 'dd if=/dev/zero of=/dev/null bs=100M; true'; true); true";

/// Compares the reported usage with that of the process `dd`, and returns it.
fn assert_true_usage(agent: &Agent, alloc: &Alloc) -> Value {
    let stat = |pid| procfs::process::Process::new(pid).and_then(|it| it.stat()).ok();
    let resident = |stat: &procfs::process::Stat| (stat.rss * procfs::page_size()) as f64;
    let hog = until("dd has its memory", || {
        agent.processes().into_iter().filter_map(stat).find(|it| resident(it) > 100.0 * MEBIBYTE)
    });
    let route = format!("/v1/client/allocation/{}/stats", alloc.id());
    let cpu = || stat(hog.pid).map(|it| (Instant::now(), (it.utime + it.stime) as f64)).unwrap();
    // The two measurements cover slightly different spans, so on a busy machine they may agree only
    // after some tries.
    let usage = until("CPU is within 15% of what /proc says", || {
        agent.get(&route);
        let (before, usage, after) = (cpu(), agent.get(&route), cpu());
        let seconds = (after.1 - before.1) / procfs::ticks_per_second() as f64;
        let expected = 100.0 * seconds / (after.0 - before.0).as_secs_f64();
        let percent = usage["Tasks"]["t"]["ResourceUsage"]["CpuStats"]["Percent"].as_f64()?;
        ((percent / expected - 1.0).abs() < 0.15).then_some(usage)
    });
    let memory = usage["ResourceUsage"]["MemoryStats"]["RSS"].as_f64().unwrap();
    assert!((memory / resident(&hog) - 1.0).abs() < 0.15, "{memory} against {}", resident(&hog));
    usage
}

#[test]
fn an_agent_without_root_or_cgroups_reports_the_true_usage_of_the_whole_tree() {
    let _load = allow_heavy_load();
    let agent = Agent::start_with(AgentOptions { unprivileged: true, ..AgentOptions::default() });
    agent.service("hog", &[&shell("t", CPU_AND_MEMORY_HOG, "")]);
    let alloc = agent.running("hog");
    assert_true_usage(&agent, &alloc);

    let status = agent.trueup(&["status", "hog"]).exits(0).stdout;
    assert!(
        regex::Regex::new(r" t +[1-9]\d+/100 MHz +1[01]\d/300 MiB").unwrap().is_match(&status),
        "{status}"
    );
    let usage = &agent.trueup(&["status", "hog", "--format", "json"]).json()["usage"][0];
    assert!(
        usage["memory_bytes"].as_u64() > Some(100 << 20) && usage["cpu_mhz"].as_u64() > Some(0)
    );

    let text = http::text(agent.request("GET", "/v1/metrics?format=prometheus")).unwrap();
    let series = format!("nomad_client_allocs_memory_rss{{alloc_id=\"{}\"", alloc.id());
    let value =
        text.lines().find(|line| line.starts_with(&series)).unwrap().rsplit(' ').next().unwrap();
    assert!(value.parse::<f64>().unwrap() > 100.0 * MEBIBYTE);
    assert_has(
        agent.get("/v1/metrics")["Gauges"].to_string(),
        "nomad.client.allocs.cpu.total_percent",
    );
}

#[test]
fn what_cannot_be_measured_is_unknown_and_not_zero() {
    let agent = Agent::start();
    let alloc = agent.batch("done", &[&shell("t", "true", "")]);
    let usage = agent.get(&format!("/v1/client/allocation/{}/stats", alloc.id()));
    assert!(usage["ResourceUsage"].is_null() && usage["Tasks"]["t"]["ResourceUsage"].is_null());
    assert_eq!(usage["Tasks"]["t"]["Unknown"], "the task is not running");
    assert_eq!(http::text(agent.request("GET", "/v1/metrics?format=prometheus")).unwrap(), "");
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn an_isolated_task_is_measured_by_its_cgroup() {
        let _load = allow_heavy_load();
        let agent = Agent::start();
        agent.service("hog", &[&task("t", "exec", &script_config(CPU_AND_MEMORY_HOG), "")]);
        assert_true_usage(&agent, &agent.running("hog"));
    }
}

mod docker {
    use super::*;

    #[test]
    #[ignore = "needs docker"]
    fn a_container_is_measured_by_its_engine() {
        let _load = allow_heavy_load();
        let (image, agent) = (LocalImage::new(), Agent::start());
        let user = format!("user = \"{}\"", rustix::process::geteuid().as_raw());
        agent.service("hog", &[&container("t", &image.0, CPU_AND_MEMORY_HOG, "", &user)]);
        assert_true_usage(&agent, &agent.running("hog"));
    }
}
