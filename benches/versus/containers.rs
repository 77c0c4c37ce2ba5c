//! Starts containers from an image that the engine already has, by a job and by the engine alone.

use bollard::Docker;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{CreateContainerOptions, RemoveContainerOptions};
use futures_util::future::join_all;
use trueup::testing::LocalImage;
use trueup::testing::figures::millis;

use crate::side::Side;
use crate::work::{new_name, service};

const COUNT: u32 = 20;
const SCRIPT: &str = "trap exit TERM; busybox sleep 600 & wait";

pub fn by_job(side: &Side) -> f64 {
    let (image, name) = (LocalImage::new(), new_name());
    let job = service(&name, "1", COUNT).script(SCRIPT).image(&image.0);
    let took = millis(|| side.submit(&name, job));
    assert_eq!(side.count(&name, &["Running"]), u64::from(COUNT));
    side.remove(&name);
    took
}

/// Starts them all at once through the engine's API, with no limits, mounts or logs to follow.
pub fn by_engine(_: &Side) -> f64 {
    let (image, runtime) = (LocalImage::new(), tokio::runtime::Runtime::new().unwrap());
    let engine = runtime.block_on(async { Docker::connect_with_defaults().unwrap() });
    let start = async |_| {
        let body = ContainerCreateBody {
            image: Some(image.0.clone()),
            cmd: Some(["/bin/sh", "-c", SCRIPT].map(String::from).into()),
            ..Default::default()
        };
        let made = engine.create_container(None::<CreateContainerOptions>, body).await.unwrap();
        engine.start_container(&made.id, None).await.unwrap();
        made.id
    };
    let mut ids = Vec::new();
    let took = millis(|| ids = runtime.block_on(join_all((0..COUNT).map(start))));
    let by_force = || Some(RemoveContainerOptions { force: true, ..Default::default() });
    let removals = join_all(ids.iter().map(|id| engine.remove_container(id, by_force())));
    runtime.block_on(removals).into_iter().for_each(Result::unwrap);
    took
}
