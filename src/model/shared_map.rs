//! A sorted map whose copies share the entries that they have in common. Making a copy costs
//! nothing, and comparing a map with an earlier copy skips what has not been written since.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::JobKey;

/// A write to a shared map copies one chunk, and the list of chunks.
const MOST_IN_A_CHUNK: usize = if cfg!(test) { 4 } else { 64 };

/// It is stored as a list of pairs, because JSON has only text keys.
#[derive(Clone)]
pub struct SharedMap<K, V> {
    chunks: Arc<Vec<Chunk<K, V>>>,
    len: usize,
}

#[derive(Clone)]
struct Chunk<K, V> {
    /// It is above every key of the chunk before. Only the first chunk may have a key below it.
    start: K,
    /// There is at least one.
    entries: Arc<Vec<(K, V)>>,
}

impl<K: Clone, V> Chunk<K, V> {
    fn of(entries: Vec<(K, V)>) -> Self {
        Self { start: entries[0].0.clone(), entries: entries.into() }
    }
}

impl<K, V> Default for SharedMap<K, V> {
    fn default() -> Self {
        Self { chunks: Arc::default(), len: 0 }
    }
}

impl<K, V> SharedMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        self.iter_at(0, 0)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }

    fn iter_at(&self, chunk: usize, entry: usize) -> impl Iterator<Item = (&K, &V)> + Clone {
        let entries = self.chunks[chunk..].iter().flat_map(|it| it.entries.iter());
        entries.skip(entry).map(|(key, value)| (key, value))
    }
}

impl<K: Ord, V> SharedMap<K, V> {
    /// The chunk for the key, and where in it the key is or would be.
    fn find(&self, key: &K) -> (usize, Result<usize, usize>) {
        let nth = self.chunks.partition_point(|it| it.start <= *key).saturating_sub(1);
        let search = |chunk: &Chunk<K, V>| chunk.entries.binary_search_by(|it| it.0.cmp(key));
        (nth, self.chunks.get(nth).map_or(Err(0), search))
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        let (chunk, entry) = self.find(key);
        entry.ok().map(|entry| &self.chunks[chunk].entries[entry].1)
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    /// The entries from this key on.
    pub fn iter_from<'a>(
        &'a self,
        key: &K,
    ) -> impl Iterator<Item = (&'a K, &'a V)> + use<'a, K, V> {
        let (chunk, Ok(entry) | Err(entry)) = self.find(key);
        self.iter_at(chunk, entry)
    }

    /// The keys that only one of the two maps has, or for which they have different values.
    pub fn changed_keys<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a K>
    where
        V: PartialEq,
    {
        let changed = self.not_shared_with(other).filter(|it| other.get(&it.0) != Some(&it.1));
        let missing = other.not_shared_with(self).filter(|it| !self.contains_key(&it.0));
        changed.chain(missing).map(|(key, _)| key).collect()
    }

    fn not_shared_with<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a (K, V)> {
        let is_shared = |(nth, own): &(usize, &Chunk<K, V>)| {
            let is_at = |nth| {
                other
                    .chunks
                    .get::<usize>(nth)
                    .is_some_and(|it| Arc::ptr_eq(&it.entries, &own.entries))
            };
            is_at(*nth) || is_at(other.find(&own.entries[0].0).0)
        };
        let own = self.chunks.iter().enumerate().filter(move |it| !is_shared(it));
        own.flat_map(|(_, chunk)| chunk.entries.iter())
    }
}

impl<K: Ord + Clone, V: Clone> SharedMap<K, V> {
    fn entries_mut(&mut self, chunk: usize) -> &mut Vec<(K, V)> {
        Arc::make_mut(&mut Arc::make_mut(&mut self.chunks)[chunk].entries)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (chunk, entry) = self.find(key);
        entry.ok().map(|entry| &mut self.entries_mut(chunk)[entry].1)
    }

    pub fn insert(&mut self, key: K, value: V) {
        match self.find(&key) {
            (chunk, Ok(entry)) => return self.entries_mut(chunk)[entry].1 = value,
            _ if self.is_empty() => self.chunks = vec![Chunk::of(vec![(key, value)])].into(),
            (chunk, Err(entry)) => {
                let entries = self.entries_mut(chunk);
                entries.insert(entry, (key, value));
                if entries.len() == MOST_IN_A_CHUNK {
                    let upper = Chunk::of(entries.split_off(MOST_IN_A_CHUNK / 2));
                    let lower = Chunk::of(std::mem::take(entries));
                    Arc::make_mut(&mut self.chunks).splice(chunk..=chunk, [lower, upper]);
                }
            }
        }
        self.len += 1;
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (chunk, entry) = self.find(key);
        let entry = entry.ok()?;
        let entries = self.entries_mut(chunk);
        let (_, value) = entries.remove(entry);
        if entries.is_empty() {
            Arc::make_mut(&mut self.chunks).remove(chunk);
        } else if entries.len() < entries.capacity() / 4 {
            entries.shrink_to_fit();
        }
        self.len -= 1;
        Some(value)
    }

    /// The entries that have these keys.
    pub fn only(&self, keys: &BTreeSet<K>) -> Self {
        keys.iter().filter_map(|key| Some((key.clone(), self.get(key)?.clone()))).collect()
    }
}

impl<V> SharedMap<JobKey, V> {
    /// It takes one step for each namespace, however many jobs that has.
    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        // Nothing sorts between a name and that name with a zero byte after it.
        let next = |name: &&String| {
            Some(&self.iter_from(&JobKey::new(format!("{name}\0"), "")).next()?.0.namespace)
        };
        std::iter::successors(self.keys().next().map(|it| &it.namespace), next)
    }

    /// The jobs of a namespace whose IDs start with `prefix`.
    pub fn with_prefix<'a>(
        &'a self,
        namespace: &'a str,
        prefix: String,
    ) -> impl Iterator<Item = (&'a JobKey, &'a V)> {
        let rest = self.iter_from(&JobKey::new(namespace, &prefix));
        rest.take_while(move |(key, _)| key.namespace == namespace && key.id.starts_with(&prefix))
    }
}

impl<K: Ord + Clone, V> FromIterator<(K, V)> for SharedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut sorted = BTreeMap::from_iter(entries).into_iter();
        let (len, mut chunks) = (sorted.len(), Vec::new());
        while sorted.len() > 0 {
            chunks.push(Chunk::of(sorted.by_ref().take(MOST_IN_A_CHUNK - 1).collect()));
        }
        Self { chunks: chunks.into(), len }
    }
}

impl<K: Ord, V> std::ops::Index<&K> for SharedMap<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the map has the key")
    }
}

impl<K: Ord, V: PartialEq> PartialEq for SharedMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len
            && self.not_shared_with(other).all(|(key, value)| other.get(key) == Some(value))
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for SharedMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<K: Serialize, V: Serialize> Serialize for SharedMap<K, V> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.iter())
    }
}

impl<'de, K: Deserialize<'de> + Ord + Clone, V: Deserialize<'de>> Deserialize<'de>
    for SharedMap<K, V>
{
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Vec::<(K, V)>::deserialize(input)?.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_and_its_copies_agree_with_plain_maps_over_random_writes() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut plain = BTreeMap::from_iter((0..rng.u8(..30)).map(|_| (rng.u8(20..60), 0)));
            let mut map = SharedMap::from_iter(plain.clone());
            let mut copies = vec![(map.clone(), plain.clone())];
            for step in 0..400 {
                let (key, value) = (rng.u8(..60), rng.u8(..3));
                // It fills up and empties by turns.
                match rng.u8(..4) {
                    0 => {
                        map.get_mut(&key).into_iter().for_each(|it| *it = value);
                        plain.get_mut(&key).into_iter().for_each(|it| *it = value);
                    }
                    _ if step / 100 % 2 == 0 => {
                        map.insert(key, value);
                        plain.insert(key, value);
                    }
                    _ => assert_eq!(map.remove(&key), plain.remove(&key)),
                }
                let from = rng.u8(..60);
                assert!(map.iter_from(&from).eq(plain.range(from..)), "seed {seed}");
                assert_eq!((map.len(), map.get(&from)), (plain.len(), plain.get(&from)));
                let (copy, plain_copy) =
                    rng.choice(&copies[copies.len().saturating_sub(4)..]).unwrap();
                assert!(copy.iter().eq(plain_copy), "seed {seed}");
                let all = plain.keys().chain(plain_copy.keys());
                let changed = all.filter(|it| plain.get(it) != plain_copy.get(it));
                assert_eq!(map.changed_keys(copy), changed.collect(), "seed {seed}");
                assert_eq!(map == *copy, plain == *plain_copy, "seed {seed}");
                copies.extend(rng.bool().then(|| (map.clone(), plain.clone())));
            }
        }
    }

    #[test]
    fn jobs_are_found_by_namespace() {
        let keys = ["a/web", "a/web/1", "a/web/2", "a/web0", "a-b/db", "b/web/3"];
        let key = |text: &str| text.split_once('/').map(|it| JobKey::new(it.0, it.1)).unwrap();
        let map = SharedMap::from_iter(keys.map(|it| (key(it), it)));
        assert!(map.namespaces().eq(["a", "a-b", "b"]));
        assert!(map.with_prefix("a", "web/".into()).map(|it| *it.1).eq(["a/web/1", "a/web/2"]));
    }
}
