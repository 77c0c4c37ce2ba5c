//! The lock that lets only one of two watchers of a source act.

use rustix::process::Signal;
use trueup::testing::jobs::service;
use trueup::testing::{Background, Sandbox, until};

use crate::support::watching::WatchSandbox;

fn two_watchers() -> (Sandbox, Background, Background) {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    let first = sandbox.watch_in_sync(&[]);
    let second = sandbox.watch(&[]);
    second.until_it_says(&format!("standing by: process {}", first.pid()));
    (sandbox, first, second)
}

#[test]
fn one_acts_and_the_other_takes_over_when_it_dies() {
    let (sandbox, first, second) = two_watchers();
    sandbox.put(service("web", "2"));
    first.until_it_says("healthy at version 1");
    assert!(!second.output().contains("web:"), "{}", second.output());
    drop(first);
    sandbox.put(service("web", "3"));
    second.until_it_says("taking over");
    second.until_it_says("healthy at version 2");
}

#[test]
fn a_holder_that_answers_keeps_the_lock_and_one_that_hangs_loses_it() {
    let (sandbox, first, second) = two_watchers();
    let index =
        || sandbox.get("/v1/vars?prefix=trueup/watchers/")[0]["ModifyIndex"].as_u64().unwrap();
    let taken = index();
    until("it has been asked, and has answered", || (index() >= taken + 2).then_some(()));
    assert!(!second.output().contains("taking over"));

    first.signal(Signal::STOP);
    second.until_it_says("taking over");
    first.signal(Signal::CONT);
    first.until_it_says(&format!("standing by: process {}", second.pid()));
    second.signal(Signal::TERM);
    first.until_it_says("the source's lock is free");
}
