//! Reads blocks in which the author chooses the names, such as `env`, `meta` and a driver's
//! `config`.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::{Reader, UnknownNames};
use crate::model::{Config, Map};
use crate::spec::jobspec::from_value::FromValue;
use crate::spec::jobspec::limits;
use crate::spec::jobspec::syntax::{Attribute, ExprKind, Name};

impl Reader<'_> {
    /// Reads a block of `name = value` lines.
    pub fn map<T: FromValue>(&mut self, name: &'static str) -> Map<T> {
        self.block(name, |block| block.entries()).unwrap_or_default()
    }

    /// Reads this block itself as `name = value` lines.
    pub fn entries<T: FromValue>(&mut self) -> Map<T> {
        let body = self.body.clone();
        let entry = |it: &Attribute| Some((it.name.text.clone(), self.value_of(it)?));
        let entries: BTreeMap<_, _> = body.attributes.iter().filter_map(entry).collect();
        self.refuse_blocks();
        Map::from(entries)
    }

    /// Reads a map that is written as either `name { ... }` or `name = { ... }`.
    pub fn map_or_attribute<T: FromValue>(&mut self, name: &'static str) -> Map<T> {
        if !self.has(name) || self.body.is_json {
            return self.map(name);
        }
        let map = self.get(name);
        if let Some((block, _)) = self.instances(name, 0).first() {
            self.report(self.evaluator.error(block.header(), format!("`{name}` is set twice")));
        }
        map
    }

    /// Returns every attribute unevaluated, for `variables` and `locals`.
    pub(in crate::spec::jobspec) fn all_attributes(&mut self) -> Vec<Attribute> {
        self.refuse_blocks();
        self.body.attributes.clone()
    }

    fn refuse_blocks(&mut self) {
        self.unknown_names = UnknownNames::Data;
        for block in &self.body.clone().blocks {
            let message =
                format!("`{}` holds only `name = value` lines, not blocks", self.location.name);
            self.report(self.evaluator.error(block.header(), message));
        }
    }

    /// Reads a block that is passed to a driver or plugin as data.
    pub(in crate::spec::jobspec) fn config(&mut self, name: &'static str) -> Config {
        self.block(name, |block| Config::from(block.data())).unwrap_or_default()
    }

    /// As in Nomad, each nested block becomes a list of objects, and so does an object literal.
    fn data(&mut self) -> serde_json::Map<String, Json> {
        self.unknown_names = UnknownNames::Data;
        let body = self.body.clone();
        let mut data = serde_json::Map::new();
        for attribute in &body.attributes {
            let value = self.converted(attribute, |value| Ok(value.to_json())).unwrap_or_default();
            let is_wrapped = !body.is_json && matches!(attribute.value.kind, ExprKind::Object(_));
            data.insert(
                attribute.name.text.clone(),
                if is_wrapped { json!([value]) } else { value },
            );
        }
        let mut lists = BTreeMap::<&str, Vec<Json>>::new();
        for block in &body.blocks {
            let name = block.name.text.as_str();
            if name == "dynamic" {
                let message = "`dynamic` is not expanded here: Nomad passes it on as data";
                let warning = self.evaluator.warning(block.header(), message);
                self.report(warning.help("assign a list instead: name = [for x in ... : { ... }]"));
            } else if data.contains_key(name) {
                let message = format!("this block overrides the setting `{name}`");
                self.report(self.evaluator.warning(block.header(), message));
            }
            let inner = self.read_each(vec![(block.clone(), self.scope.clone())], |it| it.data());
            let labels = block.labels.iter().rev().take(limits::NESTING);
            let inner = Json::Object(inner.into_inner().pop().unwrap_or_default());
            let wrap = |inner, label: &Name| {
                Json::from_iter([(label.text.as_str(), Json::Array(vec![inner]))])
            };
            lists.entry(name).or_default().push(labels.fold(inner, wrap));
        }
        data.extend(lists.into_iter().map(|(name, list)| (name.to_owned(), list.into())));
        data
    }
}
