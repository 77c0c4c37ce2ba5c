//! Bounds on what one file may cost. `docs/job-files.md` lists them; keep the two in step.

const MIB: usize = 1 << 20;

/// A job file, var file or settings file.
pub const FILE_BYTES: usize = 4 * MIB;
/// Brackets, braces and strings inside one another.
pub const NESTING: usize = 60;
/// Entries between one pair of braces. The parser compares every key with every other, so the
/// squares of all such counts in a file share this bound's square.
pub const ENTRIES: usize = 5_000;
/// What one expression or `file()` builds.
pub const VALUE_BYTES: usize = 16 * MIB;
pub const VALUE_DEPTH: usize = 100;
/// Expressions under evaluation at once, which a chain of locals adds to.
pub const EVALUATION_DEPTH: usize = 500;
/// All the work for one file, counted in bytes built.
pub const WORK: usize = 256 * MIB;
/// The work of evaluating one expression, which makes `WORK` about two million of them.
pub const STEP: usize = 128;
/// The work of reading one block, which makes `WORK` about 32,000 of them.
pub const BLOCK: usize = 8 << 10;
pub const DYNAMIC_BLOCKS: usize = 10_000;
/// A number lies between 10 to the power of minus and plus this.
pub const EXPONENT: i64 = 308;
/// Diagnostics kept for one file.
pub const DIAGNOSTICS: usize = 100;
/// Within these bounds, reading a file fits in a stack of this size even unoptimised.
pub const STACK_BYTES: usize = 64 * MIB;
