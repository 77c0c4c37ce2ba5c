//! Reads a task's `config` block. Values convert as they do in HCL, so `"true"` is a flag and `80`
//! is text. A setting that no driver code reads is an error.

use std::collections::HashMap;
use std::str::FromStr;

use serde_json::{Map, Value};

use super::failure::{StartResult, permanent};
use crate::agent::node::lifecycle::StartFailure;

#[derive(Default)]
pub struct ConfigReader {
    /// The prefix for this block's keys in messages, such as `mount.`.
    path: String,
    unread: Map<String, Value>,
}

impl ConfigReader {
    pub fn new(settings: Map<String, Value>) -> Self {
        Self { path: String::new(), unread: settings }
    }

    pub fn invalid(&self, key: &str, wanted: &str) -> StartFailure {
        permanent(format!("the setting `{}{key}` must be {wanted}", self.path))
    }

    fn take(&mut self, key: &str) -> Option<Value> {
        self.unread.remove(key).filter(|value| !value.is_null())
    }

    /// Empty text counts as not set.
    pub fn text(&mut self, key: &str) -> StartResult<Option<String>> {
        let text =
            self.take(key).map(|value| as_text(value).ok_or_else(|| self.invalid(key, "text")));
        Ok(text.transpose()?.filter(|text| !text.is_empty()))
    }

    pub fn required(&mut self, key: &str) -> StartResult<String> {
        self.text(key)?.ok_or_else(|| self.invalid(key, "set"))
    }

    pub fn parsed<T: FromStr>(&mut self, key: &str, wanted: &str) -> StartResult<Option<T>> {
        self.text(key)?.map(|text| text.parse().map_err(|_| self.invalid(key, wanted))).transpose()
    }

    pub fn flag(&mut self, key: &str) -> StartResult<bool> {
        Ok(self.parsed(key, "true or false")?.unwrap_or(false))
    }

    pub fn number(&mut self, key: &str) -> StartResult<Option<i64>> {
        self.parsed(key, "a whole number")
    }

    pub fn list(&mut self, key: &str) -> StartResult<Vec<String>> {
        let texts = match self.take(key) {
            None => Some(Vec::new()),
            Some(Value::Array(items)) => items.into_iter().map(as_text).collect(),
            Some(_) => None,
        };
        texts.ok_or_else(|| self.invalid(key, "a list of text"))
    }

    /// Returns each `key { }` block, or each object in `key = [...]`.
    pub fn blocks(&mut self, key: &str) -> StartResult<Vec<Self>> {
        let items = match self.take(key) {
            Some(Value::Array(items)) => items,
            other => Vec::from_iter(other),
        };
        let block = |item| match item {
            Value::Object(unread) => Ok(Self { path: format!("{}{key}.", self.path), unread }),
            _ => Err(self.invalid(key, "a block")),
        };
        items.into_iter().map(block).collect()
    }

    pub fn block(&mut self, key: &str) -> StartResult<Option<Self>> {
        let mut blocks = self.blocks(key)?;
        if blocks.len() > 1 { Err(self.invalid(key, "given only once")) } else { Ok(blocks.pop()) }
    }

    pub fn pairs(&mut self, key: &str) -> StartResult<HashMap<String, String>> {
        let pairs = self.blocks(key)?.into_iter().flat_map(|block| block.unread);
        let pairs: Option<_> = pairs.map(|(name, value)| Some((name, as_text(value)?))).collect();
        pairs.ok_or_else(|| self.invalid(key, "a map of text"))
    }

    /// Fails if any setting has not been read.
    pub fn finish(self) -> StartResult<()> {
        match self.unread.keys().next() {
            Some(key) => {
                Err(permanent(format!("this agent cannot run the setting `{}{key}`", self.path)))
            }
            None => Ok(()),
        }
    }
}

fn as_text(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_convert_and_leftovers_are_named() {
        let Value::Object(settings) = json!({
            "init": "true", "args": ["-p", 80], "shm_size": "big",
            "labels": [{"a": 1}, {"b": "x"}], "mount": {"colour": "red"},
        }) else {
            unreachable!()
        };
        let mut config = ConfigReader::new(settings);
        assert_eq!(config.flag("init"), Ok(true));
        assert_eq!(config.list("args").unwrap(), ["-p", "80"]);
        assert_eq!(config.pairs("labels").unwrap()["a"], "1");
        assert!(config.number("shm_size").unwrap_err().message.contains("`shm_size` must be"));
        let mount = config.block("mount").unwrap().unwrap();
        assert!(mount.finish().unwrap_err().message.contains("`mount.colour`"));
        assert_eq!(config.finish(), Ok(()));
    }
}
