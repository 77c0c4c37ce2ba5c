//! Samples of what each task uses.
//!
//! Nothing is measured until somebody asks. CPU usage is a rate, so it takes two samples. The first
//! comes from the previous request if that was recent, and is otherwise taken on the spot.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::agent::node::driver::Usage;
use crate::agent::node::run_handle::RunHandle;
use crate::model::AllocId;

/// The kernel counts in hundredths of a second, so a shorter span would be coarse.
const SHORTEST_SPAN: Duration = Duration::from_millis(500);
const LONGEST_SPAN: Duration = Duration::from_secs(65);
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(10);

type Sample = (Instant, Usage);

/// The last sample of each run.
#[derive(Default)]
pub struct Samples(Mutex<HashMap<(AllocId, String, u32), Sample>>);

impl Samples {
    pub fn forget_old(&self) {
        self.0.lock().retain(|_, (at, _)| at.elapsed() < LONGEST_SPAN);
    }

    /// Returns an earlier sample and a new one.
    pub async fn measure(
        &self,
        RunHandle { driver, run, .. }: &RunHandle,
    ) -> Result<(Sample, Sample), String> {
        let sample = async || {
            let usage = tokio::time::timeout(SAMPLE_TIMEOUT, driver.usage(run)).await;
            let usage = usage.map_err(|_| "the driver does not answer".to_owned())??;
            Ok::<_, String>((Instant::now(), usage))
        };
        let key = (run.alloc.clone(), run.task.clone(), run.number);
        let earlier = self.0.lock().get(&key).copied();
        let earlier = match earlier {
            Some(earlier) => earlier,
            None => sample().await?,
        };
        tokio::time::sleep(SHORTEST_SPAN.saturating_sub(earlier.0.elapsed())).await;
        let now = sample().await?;
        self.0.lock().insert(key, now);
        Ok((earlier, now))
    }
}
