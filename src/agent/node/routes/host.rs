//! `GET /v1/client/stats`: the CPU, memory and disk usage of the whole machine.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use procfs::{CpuTime, Current, CurrentSI, KernelStats, Meminfo, Uptime};
use serde_json::{Value, json};

use super::state::{RouteResult, RouteState};
use crate::model::Time;

/// CPU usage is a rate, and the kernel counts in hundredths of a second, so two samples are taken
/// this far apart.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

pub async fn stats(State(state): State<Arc<RouteState>>) -> RouteResult<Json<Value>> {
    let unreadable = |error: Box<dyn std::error::Error>| {
        (StatusCode::SERVICE_UNAVAILABLE, format!("cannot measure the machine: {error}"))
    };
    measure(&state).await.map(Json).map_err(unreadable)
}

async fn measure(state: &RouteState) -> Result<Value, Box<dyn std::error::Error>> {
    let before = KernelStats::current()?.cpu_time;
    tokio::time::sleep(SAMPLE_INTERVAL).await;
    let shares: Vec<_> = before.iter().zip(&KernelStats::current()?.cpu_time).map(shares).collect();
    let capacity = &state.context.fingerprint.node().capacity;
    let busy =
        shares.iter().map(|[user, system]| user + system).sum::<f64>() / shares.len().max(1) as f64;
    let core = |(nth, [user, system]): (usize, &[f64; 2])| {
        let idle = 100.0 - user - system;
        json!({"CPU": format!("cpu{nth}"), "User": user, "System": system, "Idle": idle})
    };
    let memory = Meminfo::current()?;
    let available = memory.mem_available.unwrap_or(memory.mem_free);
    let folder = state.context.store.alloc_folder(&Default::default());
    let disk = folder
        .ancestors()
        .find_map(|path| rustix::fs::statvfs(path).ok())
        .ok_or("it has no data folder")?;
    let percent = |free: u64, all: u64| 100.0 * all.saturating_sub(free) as f64 / all.max(1) as f64;
    let disk = json!({
        "Device": state.context.fingerprint.node().attributes.get("unique.storage.volume"),
        "Mountpoint": folder,
        "Size": disk.f_blocks * disk.f_frsize,
        "Used": (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
        "Available": disk.f_bavail * disk.f_frsize,
        "UsedPercent": percent(disk.f_bfree, disk.f_blocks),
        "InodesUsedPercent": percent(disk.f_ffree, disk.f_files),
    });
    Ok(json!({
        "CPU": Vec::from_iter(shares.iter().enumerate().map(core)),
        "CPUTicksConsumed": busy / 100.0 * capacity.cpu_mhz as f64,
        "Memory": {
            "Total": memory.mem_total,
            "Available": available,
            "Used": memory.mem_total.saturating_sub(available),
            "Free": memory.mem_free,
        },
        "AllocDirStats": disk,
        "DiskStats": [disk],
        "Uptime": Uptime::current()?.uptime as u64,
        "Timestamp": Time::now(),
    }))
}

/// The percentages of one core's time that went to programs and to the kernel.
fn shares((before, after): (&CpuTime, &CpuTime)) -> [f64; 2] {
    let parts = |it: &CpuTime| {
        let kernel = it.system + it.irq.unwrap_or(0) + it.softirq.unwrap_or(0);
        [it.user + it.nice, kernel, it.idle + it.iowait.unwrap_or(0)]
    };
    let spent: [u64; 3] =
        std::array::from_fn(|nth| parts(after)[nth].saturating_sub(parts(before)[nth]));
    [spent[0], spent[1]].map(|part| 100.0 * part as f64 / spent.iter().sum::<u64>().max(1) as f64)
}
