//! The wording for a variable that comes from an encrypted file. It names keys, and never a value.

use super::lines::{Line, Mark};
use crate::gitops::plan::{Action, VariableChange};

pub fn verb(change: &VariableChange) -> &'static str {
    match change.action {
        Action::Create => "create",
        Action::Remove => "remove",
        Action::Adopt => "adopt",
        _ => "update",
    }
}

pub fn keys(change: &VariableChange) -> Vec<Line> {
    let line = |mark, text| Line { mark, depth: 0, text };
    let Some(keys) = &change.keys else {
        let why = "cannot tell which keys change: there is no key for the file here, or no right \
                   to read the variable";
        return vec![line(Mark::None, why.to_owned())];
    };
    let kinds = [
        (Mark::Removed, &keys.removed),
        (Mark::Changed, &keys.changed),
        (Mark::Added, &keys.added),
    ];
    kinds
        .into_iter()
        .flat_map(|(mark, keys)| keys.iter().map(move |key| line(mark, key.clone())))
        .collect()
}
