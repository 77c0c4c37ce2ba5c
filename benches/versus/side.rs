//! One side of the comparison, Nomad or trueup, driven by its own command line.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use procfs::process::Process;
use serde_json::Value;
use trueup::testing::figures::{cpu_time, poll_until};
use trueup::testing::jobs::JobFile;
use trueup::testing::{Nomad, NomadKind, NomadOptions, Sandbox, binary, nomad_command, output_of};

pub const SHORT_POLL_INTERVAL: Duration = Duration::from_micros(500);

pub struct Side {
    pub sandbox: Sandbox,
    pub nomad: Option<Nomad>,
    program: PathBuf,
}

impl Side {
    pub fn nomad() -> Self {
        let nomad = Nomad::start(NomadOptions {
            kind: NomadKind::Durable,
            docker: true,
            ..NomadOptions::default()
        });
        poll_until(Duration::from_millis(100), || {
            nomad.get("/v1/nodes")[0]["Drivers"]["docker"]["Healthy"] == true
        });
        let program = Process::new(nomad.pid()).unwrap().exe().unwrap();
        Self { sandbox: nomad.sandbox(), nomad: Some(nomad), program }
    }

    pub fn trueup() -> Self {
        let sandbox = Sandbox::new();
        sandbox.start_agent();
        Self { sandbox, nomad: None, program: fs::canonicalize(binary()).unwrap() }
    }

    pub fn api(&self, method: &str, path: &str, body: &Value) -> Value {
        match &self.nomad {
            Some(nomad) => nomad.api(method, path, body),
            None => self.sandbox.api(method, path, body),
        }
    }

    /// Submits the job, and waits until the command exits. Nomad's command does not wait for a
    /// batch job.
    pub fn submit(&self, name: &str, job: JobFile) {
        let (file, resources) = (
            format!("{name}.nomad.hcl"),
            "resources {\ncpu = 1\nmemory = 10\n}\nlogs {\nmax_files = 1\nmax_file_size = 1\n}",
        );
        self.sandbox.put(job.task(resources).group("ephemeral_disk { size = 10 }"));
        match &self.nomad {
            Some(nomad) => {
                let mut command = nomad_command(nomad.folder());
                output_of(
                    command
                        .envs(nomad.env())
                        .args(["job", "run"])
                        .arg(self.sandbox.repo.join(&file)),
                );
            }
            None => {
                output_of(self.sandbox.program(binary()).args(["apply", &file]));
            }
        }
        self.sandbox.remove(&file);
    }

    pub fn count(&self, job: &str, states: &[&str]) -> u64 {
        let summary = self.api("GET", &format!("/v1/job/{job}/summary"), &Value::Null);
        states.iter().map(|state| summary["Summary"]["g"][state].as_u64().unwrap()).sum()
    }

    pub fn remove(&self, job: &str) {
        self.api("DELETE", &format!("/v1/job/{job}"), &Value::Null);
        poll_until(Duration::from_millis(100), || self.count(job, &["Starting", "Running"]) == 0);
        self.api("PUT", "/v1/system/gc", &Value::Null);
    }

    /// Lists the agent and the processes that it runs beside each task, but not the tasks.
    fn own_processes(&self) -> impl Iterator<Item = Process> {
        let began = Process::myself().unwrap().stat().unwrap().starttime;
        procfs::process::all_processes().unwrap().flatten().filter(move |process| {
            process.exe().is_ok_and(|program| program == self.program)
                && process.stat().is_ok_and(|stat| stat.starttime >= began)
        })
    }

    pub fn memory_mib(&self) -> f64 {
        let kib = |process: Process| {
            let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid)).ok()?;
            rollup.split_once("\nPss:")?.1.split_whitespace().next()?.parse::<f64>().ok()
        };
        self.own_processes().filter_map(kib).sum::<f64>() / 1024.0
    }

    pub fn cpu_time(&self) -> Duration {
        self.own_processes().map(|process| cpu_time(process.pid)).sum()
    }
}
