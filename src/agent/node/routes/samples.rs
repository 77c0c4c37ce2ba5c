//! Samples of what each task uses.
//!
//! Nothing is measured until somebody asks. CPU usage is a rate, so it takes two samples. The first
//! comes from the previous request if that was recent, and is otherwise taken on the spot.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::agent::node::driver::Usage;
use crate::agent::node::run_handle::RunHandle;
use crate::model::{AllocId, JobKey};

/// The kernel counts in hundredths of a second, so a shorter span would be coarse.
const SHORTEST_SPAN: Duration = Duration::from_millis(500);
const LONGEST_SPAN: Duration = Duration::from_secs(65);
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(10);

type Sample = (Instant, Usage);

#[derive(Default)]
pub struct Samples {
    /// The last sample of each run.
    last: Mutex<HashMap<(AllocId, String, u32), Sample>>,
    /// When a first sample was last taken of all of a job's runs.
    begun: Mutex<HashMap<JobKey, Instant>>,
}

fn key_of(RunHandle { run, .. }: &RunHandle) -> (AllocId, String, u32) {
    (run.alloc.clone(), run.task.clone(), run.number)
}

async fn sample(RunHandle { driver, run, .. }: &RunHandle) -> Result<Sample, String> {
    let usage = tokio::time::timeout(SAMPLE_TIMEOUT, driver.usage(run)).await;
    let usage = usage.map_err(|_| "the driver does not answer".to_owned())??;
    Ok((Instant::now(), usage))
}

impl Samples {
    pub fn forget_old(&self) {
        self.last.lock().retain(|_, (at, _)| at.elapsed() < LONGEST_SPAN);
        self.begun.lock().retain(|_, at| at.elapsed() < LONGEST_SPAN);
    }

    /// Returns true for the first request about a job in some time.
    pub fn begin(&self, job: JobKey) -> bool {
        self.begun.lock().insert(job, Instant::now()).is_none()
    }

    pub async fn take_first(&self, handle: &RunHandle) {
        if let Ok(first) = sample(handle).await {
            self.last.lock().entry(key_of(handle)).or_insert(first);
        }
    }

    /// Returns an earlier sample and a new one.
    pub async fn measure(&self, handle: &RunHandle) -> Result<(Sample, Sample), String> {
        let key = key_of(handle);
        let earlier = self.last.lock().get(&key).copied();
        let earlier = match earlier {
            Some(earlier) => earlier,
            None => sample(handle).await?,
        };
        tokio::time::sleep(SHORTEST_SPAN.saturating_sub(earlier.0.elapsed())).await;
        let now = sample(handle).await?;
        self.last.lock().insert(key, now);
        Ok((earlier, now))
    }
}
