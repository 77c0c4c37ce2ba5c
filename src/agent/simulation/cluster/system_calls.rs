//! Replaces four of libc's functions in the test binary. Outside a simulation, each only makes its
//! system call.
//!
//! `getrandom` seeds hash maps, UUIDs, tokio's `select!` and openraft's election timeouts, so one
//! replacement makes them all follow the seed. The others let a `Disk` see every file that an agent
//! writes, without a seam in the code that writes it.

use std::ffi::{c_int, c_long, c_uint, c_void};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use fastrand::Rng;
use parking_lot::Mutex;

use super::agent_process::AgentProcess;

static RANDOM: OnceLock<Mutex<Rng>> = OnceLock::new();

/// Threads that have already drawn random numbers keep their own generators, so start a new one.
pub fn seed_getrandom(seed: u64) {
    RANDOM.set(Mutex::new(Rng::with_seed(seed))).unwrap();
}

fn path_of(descriptor: c_int) -> PathBuf {
    Path::new("/proc/self/fd").join(descriptor.to_string())
}

fn fail_with(error: io::Error) -> c_int {
    nix::errno::Errno::set_raw(error.raw_os_error().unwrap_or(libc::EIO));
    -1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, flags: c_uint) -> isize {
    let Some(random) = RANDOM.get() else {
        // SAFETY: the arguments are the caller's, and the system call has the same contract.
        return unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) } as isize;
    };
    for offset in 0..length {
        // SAFETY: the caller gives a buffer of `length` bytes.
        unsafe { buffer.cast::<u8>().add(offset).write(random.lock().u8(..)) };
    }
    length as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(descriptor: c_int, buffer: *const c_void, length: usize) -> isize {
    if let Some(process) = AgentProcess::current()
        && let Err(error) = process.machine.disk.check_writable()
        && path_of(descriptor).is_file()
    {
        return fail_with(error) as isize;
    }
    // SAFETY: the arguments are the caller's, and the system call has the same contract.
    unsafe { libc::syscall(libc::SYS_write, descriptor, buffer, length) as isize }
}

fn sync(system_call: c_long, descriptor: c_int) -> c_int {
    match AgentProcess::current() {
        Some(process) => {
            process.machine.disk.sync(&path_of(descriptor)).map_or_else(fail_with, |()| 0)
        }
        // SAFETY: these calls take only a descriptor, and fail if it is not open.
        None => unsafe { libc::syscall(system_call, descriptor) as c_int },
    }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    sync(libc::SYS_fsync, descriptor)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    sync(libc::SYS_fdatasync, descriptor)
}
