//! Starting libgit2 in a process that reads repositories, and leaves fetching to another.

use std::env;

const AUTHORITIES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

/// Its first use parses every certificate authority of the system, which takes longer than all the
/// rest of a small `apply`. This shows it none, so it cannot use HTTPS in this process afterwards.
///
/// # Safety
/// It changes the environment for a moment, so there must be no other thread.
pub unsafe fn start_libgit2_without_https() {
    let before = AUTHORITIES.map(env::var_os);
    // SAFETY: the caller's promise.
    unsafe {
        AUTHORITIES.iter().for_each(|name| env::set_var(name, "/dev/null"));
        // Any call that needs the library starts it.
        git2::Reference::is_valid_name("HEAD");
        for (name, value) in AUTHORITIES.into_iter().zip(before) {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
    }
}
