//! Looks a user up in the system's user database.

use std::ffi::CString;

use nix::unistd::{self, Gid, Uid};

use crate::agent::node::supervise::UserIds;

const NO_GROUP: u32 = 65534;

pub struct Account {
    pub name: String,
    pub home: String,
    pub ids: UserIds,
}

impl Account {
    /// Drops the groups through which the user could read root's files: the supplementary ones,
    /// and one that merely has the same number as a user who is not in the database.
    pub fn without_shared_groups(mut self) -> Self {
        let UserIds { uid, gid, .. } = self.ids;
        let is_listed = matches!(unistd::User::from_uid(Uid::from_raw(uid)), Ok(Some(_)));
        let is_unused = matches!(unistd::Group::from_gid(Gid::from_raw(gid)), Ok(None));
        let gid = if gid != 0 && (is_listed || is_unused) { gid } else { NO_GROUP };
        self.ids = UserIds { uid, gid, groups: Vec::new() };
        self
    }
}

/// `name` may also be a numeric user id, which need not be in the database.
pub fn find(name: &str) -> Option<Account> {
    // To the kernel, the highest id means "leave it unchanged".
    let number = name.parse::<u32>().ok().filter(|&id| id != u32::MAX);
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
