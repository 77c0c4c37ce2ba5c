//! Looks a user up in the system's user database.

use std::ffi::CString;

use nix::unistd::{self, Gid, Uid};

use crate::agent::node::supervise::UserIds;

pub struct Account {
    pub name: String,
    pub home: String,
    pub ids: UserIds,
}

/// `name` may also be a numeric user id, which need not be in the database.
pub fn find(name: &str) -> Option<Account> {
    let number = name.parse::<u32>().ok();
    let entry = match number {
        Some(uid) => unistd::User::from_uid(Uid::from_raw(uid)),
        None => unistd::User::from_name(name),
    };
    let Ok(Some(entry)) = entry else {
        let ids = UserIds { uid: number?, gid: number?, groups: Vec::new() };
        return Some(Account { name: name.to_owned(), home: "/".into(), ids });
    };
    let groups = unistd::getgrouplist(&CString::new(entry.name.as_str()).ok()?, entry.gid);
    let groups = groups.unwrap_or_else(|_| vec![entry.gid]).into_iter().map(Gid::as_raw).collect();
    Some(Account {
        name: entry.name,
        home: entry.dir.to_string_lossy().into_owned(),
        ids: UserIds { uid: entry.uid.as_raw(), gid: entry.gid.as_raw(), groups },
    })
}
