//! Looking a user up in the system's database.

use std::ffi::{CStr, CString};

use crate::agent::node::supervise::User;

pub struct Account {
    pub name: String,
    pub home: String,
    pub ids: User,
}

/// `name` may also be a number, which need not be in the database.
pub fn find(name: &str) -> Option<Account> {
    let (text, number) = (CString::new(name).ok()?, name.parse::<u32>().ok());
    let mut strings = vec![0; 64 * 1024];
    let mut groups = vec![0; 1024];
    // SAFETY: each buffer is passed with its own length, an all-zero `passwd` is valid, and its
    // strings are copied while `strings`, which they point into, is alive.
    unsafe {
        let mut entry: libc::passwd = std::mem::zeroed();
        let mut found = std::ptr::null_mut();
        let (into, buffer, length) = (&raw mut entry, strings.as_mut_ptr(), strings.len());
        match number {
            Some(uid) => libc::getpwuid_r(uid, into, buffer, length, &raw mut found),
            None => libc::getpwnam_r(text.as_ptr(), into, buffer, length, &raw mut found),
        };
        if found.is_null() {
            let ids = User { uid: number?, gid: number?, groups: Vec::new() };
            return Some(Account { name: name.to_owned(), home: "/".into(), ids });
        }
        let mut count = groups.len() as libc::c_int;
        libc::getgrouplist(entry.pw_name, entry.pw_gid, groups.as_mut_ptr(), &raw mut count);
        groups.truncate(count as usize);
        Some(Account {
            name: CStr::from_ptr(entry.pw_name).to_string_lossy().into_owned(),
            home: CStr::from_ptr(entry.pw_dir).to_string_lossy().into_owned(),
            ids: User { uid: entry.pw_uid, gid: entry.pw_gid, groups },
        })
    }
}
