//! Lists and maps that remember whether they were written, as Go's do.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub type List<T> = Nullable<Vec<T>>;
pub type Map<V> = Nullable<BTreeMap<String, V>>;
/// Settings that only a driver or plugin understands.
pub type Config = Nullable<serde_json::Map<String, serde_json::Value>>;

/// A collection that is `null` in JSON until it is given a value. `null` equals empty.
#[derive(Clone, Default)]
pub struct Nullable<C> {
    items: C,
    written: bool,
}

impl<C> Nullable<C> {
    pub fn into_inner(self) -> C {
        self.items
    }
}

impl<C> From<C> for Nullable<C> {
    fn from(items: C) -> Self {
        Self { items, written: true }
    }
}

/// Collecting nothing gives `null`.
impl<T, C: FromIterator<T>> FromIterator<T> for Nullable<C> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self { items: items.into_iter().collect(), written: false }
    }
}

impl<C> Deref for Nullable<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.items
    }
}

impl<C> DerefMut for Nullable<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.items
    }
}

impl<'a, T> IntoIterator for &'a List<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut List<T> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.iter_mut()
    }
}

impl<'a, V> IntoIterator for &'a Map<V> {
    type Item = (&'a String, &'a V);
    type IntoIter = std::collections::btree_map::Iter<'a, String, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.iter()
    }
}

impl<C: PartialEq> PartialEq for Nullable<C> {
    fn eq(&self, other: &Self) -> bool {
        self.items == other.items
    }
}

impl<C: fmt::Debug> fmt::Debug for Nullable<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.items.fmt(f)
    }
}

impl<C: Serialize + Default + PartialEq> Serialize for Nullable<C> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        (self.written || self.items != C::default()).then_some(&self.items).serialize(out)
    }
}

impl<'de, C: Deserialize<'de> + Default> Deserialize<'de> for Nullable<C> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Option::<C>::deserialize(input)?.map(Self::from).unwrap_or_default())
    }
}
