//! The files through which the agent tells the resolver what to do.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::IpNet;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::api::ServiceDirectory;
use crate::host::{Durability, from_versioned_json, write_atomically};

const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ResolverSettings {
    /// The address that each namespace's tasks ask.
    pub addresses: BTreeMap<String, Ipv4Addr>,
    /// The subnets of the containers that may ask, each with the servers that its engine would have given
    /// them. An empty list stands for the host's.
    pub clients: BTreeMap<String, Vec<SocketAddr>>,
}

impl ResolverSettings {
    pub fn servers_for(&self, client: std::net::IpAddr) -> Option<&[SocketAddr]> {
        let holds = |subnet: &str| subnet.parse::<IpNet>().is_ok_and(|it| it.contains(&client));
        self.clients.iter().find(|(subnet, _)| holds(subnet)).map(|(_, servers)| &servers[..])
    }
}

pub struct Files {
    pub folder: PathBuf,
    pub settings: JsonFile<ResolverSettings>,
    pub directory: JsonFile<ServiceDirectory>,
    /// The id of the resolver that was started last. Any other one ends.
    pub owner: JsonFile<String>,
}

impl Files {
    pub fn new(data_dir: &Path) -> Self {
        let folder = data_dir.join("node/dns");
        Self {
            settings: JsonFile::at(folder.join("settings.json")),
            directory: JsonFile::at(folder.join("directory.json")),
            owner: JsonFile::at(folder.join("owner.json")),
            folder,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

/// A file's inode, size and time of change.
type Stamp = (u64, u64, i64, i64);

pub struct JsonFile<T> {
    path: PathBuf,
    last: Mutex<Option<(Stamp, Arc<T>)>>,
}

impl<T: Serialize + DeserializeOwned> JsonFile<T> {
    fn at(path: PathBuf) -> Self {
        Self { path, last: Mutex::new(None) }
    }

    pub fn is_gone(&self) -> bool {
        self.path.try_exists().is_ok_and(|exists| !exists)
    }

    pub fn delete(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    /// It parses the file only if that has changed. If it cannot, it returns what it last read.
    pub fn read(&self) -> Option<Arc<T>> {
        let mut last = self.last.lock();
        let stamp = std::fs::metadata(&self.path)
            .ok()
            .map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()));
        if let Some(stamp) = stamp.filter(|it| last.as_ref().is_none_or(|(known, _)| known != it))
            && let Ok(json) = std::fs::read(&self.path)
            && let Ok(Versioned { content, .. }) = from_versioned_json(&json, FORMAT)
        {
            *last = Some((stamp, Arc::new(content)));
        }
        last.as_ref().map(|(_, content)| content.clone())
    }

    pub fn write(&self, content: &T) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let json = serde_json::to_vec(&Versioned { format: FORMAT, content })?;
        write_atomically(&self.path, &json, Durability::PowerCut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_still_opens() {
        let files =
            Files::new(&Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/stored/dns-1"));
        let settings = files.settings.read().unwrap();
        assert_eq!(settings.addresses["default"], Ipv4Addr::new(169, 254, 70, 9));
        assert_eq!(settings.servers_for([172, 17, 0, 2].into()).unwrap().len(), 1);
        assert_eq!(files.directory.read().unwrap().services["db"][0].port, 5432);
    }
}
