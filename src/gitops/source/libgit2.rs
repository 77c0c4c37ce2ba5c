//! Starting libgit2 quickly in a process that only reads repositories. A child process does the
//! fetching.

use std::env;

const CA_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

/// On first use, libgit2 parses every certificate authority of the system, which takes longer than
/// all the rest of a small `apply`. This starts it with none, so it cannot use HTTPS in this
/// process afterwards.
///
/// # Safety
/// This changes the environment for a moment, so the process must have no other thread.
pub unsafe fn start_libgit2_without_https() {
    let before = CA_VARIABLES.map(env::var_os);
    // SAFETY: the caller guarantees that there is no other thread.
    unsafe {
        CA_VARIABLES.iter().for_each(|name| env::set_var(name, "/dev/null"));
        // Any call that needs the library starts it.
        git2::Reference::is_valid_name("HEAD");
        // Older versions of git mark a partial clone so. What it lacks is noticed when it is read.
        let _ = git2::opts::set_extensions(&["partialclone"]);
        for (name, value) in CA_VARIABLES.into_iter().zip(before) {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
    }
}
