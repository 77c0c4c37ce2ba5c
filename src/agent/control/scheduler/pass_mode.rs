//! Whether a pass decides what happens next, or works out a plan.

#[derive(Clone, Copy, PartialEq)]
pub enum PassMode {
    /// Replacements follow the job's `update` block.
    Normal,
    /// Every replacement is placed at once, to learn whether all of them fit.
    Preview,
}
