//! A CSI volume on a real Nomad. No storage provider can run here, so the test answers in the plugin's place.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use trueup::testing::{Nomad, until};

use crate::support::peers::documented_policy;
use crate::support::target::Target;

/// A field of a protobuf message that holds text or another message.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, content.len() as u8], content].concat()
}

fn reply_to(method: &str) -> Vec<u8> {
    const FIRST_IS_ONE: &[u8] = &[8, 1];
    match method {
        "GetPluginInfo" => [field(1, b"disks"), field(2, b"1")].concat(),
        "Probe" => field(1, FIRST_IS_ONE),
        "GetPluginCapabilities" | "ControllerGetCapabilities" => field(1, &field(1, FIRST_IS_ONE)),
        "NodeGetInfo" => field(1, b"node"),
        "CreateVolume" => field(1, &field(2, b"disk-7")),
        _ => Vec::new(),
    }
}

async fn serve(socket: PathBuf, calls: Arc<Mutex<Vec<String>>>) {
    let listener = tokio::net::UnixListener::bind(socket).unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        let calls = calls.clone();
        tokio::spawn(async move {
            let mut connection = h2::server::handshake(stream).await.ok()?;
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                let method = request.uri().path().rsplit('/').next()?.to_owned();
                let (head, message) = (
                    http::Response::builder().header("content-type", "application/grpc"),
                    reply_to(&method),
                );
                calls.lock().push(method);
                tokio::spawn(async move {
                    let mut body = request.into_body();
                    while body.data().await.is_some() {}
                    let mut out = respond.send_response(head.body(()).ok()?, false).ok()?;
                    out.send_data(
                        Bytes::from([&[0, 0, 0, 0, message.len() as u8], &message[..]].concat()),
                        false,
                    )
                    .ok()?;
                    out.send_trailers(
                        [("grpc-status".parse().ok()?, 0.into())].into_iter().collect(),
                    )
                    .ok()
                });
            }
            Some(())
        });
    }
}

#[test]
#[ignore = "needs nomad"]
fn a_csi_volume_waits_for_its_plugin_and_is_never_deleted() {
    let nomad = Nomad::secured();
    // A job that runs a plugin needs a right of its own.
    let rights = r#""csi-register-plugin", "csi-write-volume", "list-jobs""#;
    let policy = documented_policy("apply.policy.hcl").replace(r#""list-jobs""#, rights)
        + "plugin { policy = \"read\" }\n";
    let token = |name, policy: &str| nomad.token(name, policy);
    let (target, calls, runtime) = (
        Target::on(&nomad).with_env("NOMAD_TOKEN", &token("all", &policy)),
        Arc::default(),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let plugin =
        target.service("plugin", "").script("echo $CSI_ENDPOINT >> $NOTES; exec sleep 600");
    target.put(&plugin.task("csi_plugin {\nid = \"disks\"\ntype = \"monolith\"\n}"));
    target.write("trueup.hcl", "name = \"shop\"\nvolume \"pg\" { file = \"pg.hcl\" }\n");
    let capability =
        "capability {\naccess_mode = \"single-node-writer\"\nattachment_mode = \"file-system\"\n}";
    target.write("pg.hcl", &format!("type = \"csi\"\nplugin_id = \"disks\"\n{capability}\nsecrets {{ a = \"for-the-provider\" }}\n"));
    target.plan().exits(2).says("create CSI volume pg").never_says("for-the-provider");

    let apply = target.spawn(&["apply"]);
    let endpoint = until("the plugin runs", || target.notes().pop());
    runtime.spawn(serve(endpoint.trim_start_matches("unix://").into(), Arc::clone(&calls)));
    apply.finish().exits(0).never_says("for-the-provider");
    assert_eq!(target.get("/v1/volume/csi/pg")["ExternalID"], "disk-7");
    target.plan().exits(0);

    let files = |target: &Target, name| {
        target.write(
            "trueup.hcl",
            &format!("name = {name:?}\nvolume {name:?} {{ file = \"pg.hcl\" }}\n"),
        );
        target.write("pg.hcl", &format!("type = \"csi\"\nplugin_id = \"disks\"\n{capability}\n"));
    };
    let needed = [
        ("no-write", r#""csi-write-volume", "#, "`csi-write-volume`"),
        ("no-plugin", r#"plugin { policy = "read" }"#, "plugin"),
    ];
    for (name, left_out, named) in needed {
        let lesser =
            Target::on(&nomad).with_env("NOMAD_TOKEN", &token(name, &policy.replace(left_out, "")));
        files(&lesser, name);
        lesser.run(&["apply"]).exits(7).says(named);
    }

    target.write("trueup.hcl", "name = \"shop\"\n");
    target.ok(&["apply"]).says("is kept with its data");
    let changes = Vec::from_iter(calls.lock().iter().filter(|it| it.ends_with("Volume")).cloned());
    assert_eq!(changes, ["CreateVolume"]);
}
