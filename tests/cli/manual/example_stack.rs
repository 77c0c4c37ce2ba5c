//! `examples/stack`, as its README runs it.

use trueup::testing::{Sandbox, http_get};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/stack");

#[test]
fn the_stack_migrates_serves_backs_up_and_goes_away() {
    let mut sandbox = Sandbox::new();
    sandbox.env.push(("SOPS_AGE_KEY_FILE".into(), format!("{FOLDER}/demo-key.txt")));
    let (port, data) = (sandbox.ports.first(), sandbox.path("shop"));
    let values = [format!("--var=port={port}"), format!("--var=data={}", data.display())];
    sandbox
        .ok(&["apply", "--local", FOLDER, &values[0], &values[1]])
        .never_says("for-the-example-only");
    assert_eq!(http_get(port, "/").unwrap(), "For sale: level, plumb line, square\n");
    assert_eq!(http_get(sandbox.port("api", "http"), "/"), None);

    sandbox.ok(&["run", "--local", "backup"]);
    assert_eq!(std::fs::read_dir(data).unwrap().count(), 2);
    sandbox.ok(&["destroy", "--local", "--yes", FOLDER]);
    assert_eq!(http_get(port, "/"), None);
    sandbox.ok(&["var", "list", "--local"]).says("No variables");
}
