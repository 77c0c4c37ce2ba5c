//! Text that tasks print, and assertions on what commands print.

/// What `seq COUNT` prints.
pub fn numbered(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in: {}", text.as_ref());
}

/// Asserts that a terminal or a CI runner would obey nothing in the output.
#[track_caller]
pub fn assert_is_inert(output: &str) {
    for line in output.split('\n') {
        let is_active = |c: char| c.is_control() && c != '\t' || c == '\u{202e}';
        let is_command = line.trim_start().starts_with("::") || line.contains("##[");
        assert!(!line.contains(is_active) && !is_command, "{line:?}");
    }
}
