//! Keeps secrets out of the process list, where every user of the machine can read a command's
//! arguments. The command starts itself again, with those arguments in its environment instead.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::model::{MASK, Secrets};

/// Followed by an argument's position, it names the variable that holds the argument.
const VARIABLE: &str = "TRUEUP_HIDDEN_ARGUMENT_";
/// Any value of these may be a secret.
const SECRET_FLAGS: [&str; 4] = ["--var", "--meta", "--join", "--notify-url"];

/// Returns the arguments as they were typed. The process must have no other thread yet.
pub fn hide_and_get() -> Vec<OsString> {
    let mut typed = Vec::from_iter(std::env::args_os());
    let mut is_hidden = false;
    for (nth, argument) in typed.iter_mut().enumerate().filter(|(_, it)| *it == MASK) {
        if let Some(hidden) = std::env::var_os(format!("{VARIABLE}{nth}")) {
            (*argument, is_hidden) = (hidden, true);
            // SAFETY: there is no other thread to read the environment.
            unsafe { std::env::remove_var(format!("{VARIABLE}{nth}")) };
        }
    }
    let words = Vec::from_iter(typed.iter().map(|it| it.to_string_lossy().into_owned()));
    let secret = Vec::from_iter((1..words.len()).filter(|&nth| may_be_secret(&words, nth)));
    if let Some(binary) = std::env::current_exe().ok().filter(|_| !is_hidden && !secret.is_empty())
    {
        let mut again = Command::new(binary);
        again.arg0(&typed[0]);
        for (nth, argument) in typed.iter().enumerate().skip(1) {
            match secret.binary_search(&nth) {
                Ok(_) => again.arg(MASK).env(format!("{VARIABLE}{nth}"), argument),
                Err(_) => again.arg(argument),
            };
        }
        // This returns only if it fails, and the command then runs as it is.
        let _ = again.exec();
    }
    typed
}

fn may_be_secret(words: &[String], nth: usize) -> bool {
    let (word, before) = (&words[nth], &words[..nth]);
    let flag = word.split_once('=').map_or(&words[nth - 1][..], |(flag, _)| flag);
    let has = |wanted| before.iter().any(|it| it == wanted);
    // A token can stand in a URL as the user's name, or in its query.
    let in_url = word
        .split_once("://")
        .is_some_and(|(scheme, rest)| scheme.contains("http") && rest.contains(['@', '?']));
    SECRET_FLAGS.contains(&flag)
        || SECRET_FLAGS.contains(&&*words[nth - 1])
        || (has("var") && has("put") && word.contains('='))
        || in_url
        || Secrets::default().redact(word) != *word
}
