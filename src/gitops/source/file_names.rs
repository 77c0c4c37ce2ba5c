//! What a file's name says about its contents.

pub const SETTINGS_FILE: &str = "trueup.hcl";
const JOB_ENDINGS: [&str; 4] = [".nomad", ".hcl", ".job", ".json"];
const TEMPLATE_ENDINGS: [&str; 6] = [".tpl", ".tmpl", ".tftpl", ".j2", ".levant", ".erb"];

pub fn is_named_like_job(name: &str) -> bool {
    ends_in(name, &JOB_ENDINGS)
}

pub fn is_named_like_template(name: &str) -> bool {
    ends_in(name, &TEMPLATE_ENDINGS)
}

fn ends_in(name: &str, endings: &[&str]) -> bool {
    let lowered = name.to_lowercase();
    endings.iter().any(|ending| lowered.ends_with(ending))
}

/// Whether this is a swap file, a backup, or a copy that a merge tool or macOS left behind.
pub fn is_editor_file(name: &str) -> bool {
    let endings = ["~", ".swp", ".swo", ".swx", ".orig", ".bak", ".tmp"];
    ["#", ".#", "._"].iter().any(|it| name.starts_with(it))
        || endings.iter().any(|it| name.ends_with(it))
        || ["_BACKUP_", "_BASE_", "_LOCAL_", "_REMOTE_"].iter().any(|mark| {
            name.split_once(mark)
                .is_some_and(|(_, rest)| rest.starts_with(|c: char| c.is_ascii_digit()))
        })
}
