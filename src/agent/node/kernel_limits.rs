//! Checks a task's environment and arguments against what the kernel lets a program start with.
//!
//! The kernel's own refusal does not say which text is at fault, and an engine reports it as an
//! ordinary exit.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// Linux takes this many pages for one text, with its final NUL.
const PAGES_PER_TEXT: usize = 32;
/// Linux takes no more than this for all texts together, whatever the limit on the stack is.
const MAX_TOTAL_BYTES: usize = 6 << 20;

pub fn check(env: &BTreeMap<String, String>, config: &Map<String, Value>) -> Result<(), String> {
    let limit = PAGES_PER_TEXT * rustix::param::page_size() - 1;
    let mut total = 0;
    let mut check_text = |what: &dyn Fn() -> String, parts: &[&str]| {
        let bytes: usize = parts.iter().map(|it| it.len()).sum();
        total += bytes + 1;
        if bytes > limit {
            Err(format!("{} has {bytes} bytes, and the kernel takes at most {limit}", what()))
        } else if parts.iter().any(|it| it.contains('\0')) {
            Err(format!("{} holds a NUL byte, which the kernel cannot pass on", what()))
        } else {
            Ok(())
        }
    };
    for (name, value) in env {
        check_text(&|| format!("the variable `{name}`"), &[name, "=", value])?;
    }
    for key in ["entrypoint", "command", "args"] {
        let Some(value) = config.get(key) else { continue };
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        for text in items.iter().filter_map(Value::as_str) {
            check_text(&|| format!("a text in `{key}`"), &[text])?;
        }
    }
    if total > MAX_TOTAL_BYTES {
        return Err(format!(
            "the environment and the arguments have {total} bytes, and the kernel takes at most \
             {MAX_TOTAL_BYTES}"
        ));
    }
    Ok(())
}
