//! Keeps the tests that saturate the CPU away from the one whose outcome depends on timing.

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

static CPU: RwLock<()> = RwLock::new(());

/// Hold the result in a test that keeps a core busy. Such tests may run beside each other.
pub fn allow_heavy_load() -> RwLockReadGuard<'static, ()> {
    CPU.read()
}

/// Hold the result in a test whose short heartbeats and elections need a responsive machine.
pub fn forbid_heavy_load() -> RwLockWriteGuard<'static, ()> {
    CPU.write()
}
