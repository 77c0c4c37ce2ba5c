//! The README's commands, run as they are written.

use std::os::unix::fs::symlink;
use std::path::Path;

use trueup::testing::Sandbox;

#[test]
fn every_command_in_the_readme_works() {
    let (sandbox, root) = (Sandbox::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
    symlink(root.join("examples"), sandbox.repo.join("examples")).unwrap();
    let commands = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/README.md"))
        .lines()
        .filter_map(|line| {
            let command = line.strip_prefix("cargo run -- ").or(line.strip_prefix("$ trueup "))?;
            Some(command.split(" #").next().unwrap())
        });
    let mut ran = 0;
    for command in commands {
        sandbox.ok(&command.split_whitespace().collect::<Vec<_>>());
        ran += 1;
        if ran == 1 {
            assert_eq!(sandbox.running("clock").len(), 2);
            assert_eq!(sandbox.ok(&["logs", "greet"]).stdout, "hello, world\n");
        }
    }
    assert!(ran > 0);
}
