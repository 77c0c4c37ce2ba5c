//! The lines that tell what happened in a history. They are made only while one is replayed.

use std::cell::RefCell;

use super::clock::START;
use crate::model::Time;

thread_local! {
    static LINES: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

pub fn line(text: impl FnOnce() -> String) {
    LINES.with_borrow_mut(|lines| {
        let Some(lines) = lines else { return };
        let seconds = (Time::now() - START).to_std().as_secs_f64();
        lines.push(format!("{seconds:8.3} {}", text()));
    });
}

pub fn of<T>(work: impl FnOnce() -> T) -> (T, String) {
    LINES.set(Some(Vec::new()));
    let result = work();
    (result, LINES.take().unwrap().join("\n"))
}
