//! Reads the fields that a job may leave unset or out of range.

/// Nomad takes empty text for "not set".
pub fn text_or<'a>(text: &'a Option<String>, default: &'a str) -> &'a str {
    text.as_deref().filter(|text| !text.is_empty()).unwrap_or(default)
}

/// Validation refuses negative amounts, so nothing is lost by clamping.
pub fn amount(value: i64) -> u32 {
    u32::try_from(value.max(0)).unwrap_or(u32::MAX)
}
