//! The functions that a template can call, and the fields and methods of what they return.

mod builtin;
mod consul;
mod data;
mod nomad;
mod scratch;
mod sockaddr;
mod sprig_data;
mod sprig_text;
mod text;
mod time;
mod vault;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::LazyLock;

use serde_json::Value as Json;

use super::value::{Entries, Map, Value};
use super::{Inputs, Outcome};
use crate::model::Query;

/// For one rendering, in bytes handled. It bounds both time and memory.
const WORK_LIMIT: usize = 256 << 20;
const ANY: usize = usize::MAX;
/// The executor has these itself.
const SPECIAL_FORMS: [&str; 3] = ["and", "or", "executeTemplate"];
/// These look at no more than the top of their arguments, so a large one costs them nothing.
const SHALLOW: [&str; 6] = ["index", "len", "not", "sprig_get", "sprig_hasKey", "sprig_set"];

type Answer<T = Value> = Result<T, String>;
/// A name, how many arguments it takes, and what it does.
type Function = (&'static str, RangeInclusive<usize>, fn(&mut Call) -> Answer);

static BY_NAME: LazyLock<BTreeMap<&str, &Function>> = LazyLock::new(|| {
    let tables = [
        builtin::ALL,
        consul::ALL,
        data::ALL,
        nomad::ALL,
        sprig_data::ALL,
        sprig_text::ALL,
        text::ALL,
        time::ALL,
        vault::ALL,
    ];
    tables.into_iter().flatten().map(|function| (function.0, function)).collect()
});

pub fn is_offered(name: &str) -> bool {
    SPECIAL_FORMS.contains(&name) || BY_NAME.contains_key(name)
}

#[cfg(test)]
pub fn signatures() -> Vec<(&'static str, RangeInclusive<usize>)> {
    BY_NAME.values().map(|(name, arity, _)| (*name, arity.clone())).collect()
}

pub fn is_consuls(name: &str) -> bool {
    consul::ALL.iter().any(|function| function.0 == name)
}

/// What the functions share during one rendering.
pub struct Scope<'a> {
    pub inputs: &'a Inputs<'a>,
    pub reads: BTreeSet<Query>,
    /// The first thing that keeps this rendering from counting.
    pub hold_up: Option<Outcome>,
    scratch: Entries,
    changed_maps: Vec<Rc<Map>>,
    work: usize,
}

impl<'a> Scope<'a> {
    pub fn new(inputs: &'a Inputs) -> Self {
        Self {
            inputs,
            reads: BTreeSet::new(),
            hold_up: None,
            scratch: Entries::new(),
            changed_maps: Vec::new(),
            work: 0,
        }
    }

    pub fn spend(&mut self, work: usize) -> Answer<()> {
        self.work = self.work.saturating_add(work);
        if self.work > WORK_LIMIT {
            Err("it does more work than a template may".into())
        } else {
            Ok(())
        }
    }

    /// `null` also stands in for an answer that is yet to be fetched.
    fn read(&mut self, query: Query) -> Answer<&'a Json> {
        let answer = self.inputs.answers.get(&query);
        // Reading Vault can issue credentials, so it waits until its path is certain.
        if answer.is_some() || self.hold_up.is_none() || !query.subject.is_vaults() {
            self.reads.insert(query.clone());
        }
        match answer {
            Some(answer) => answer.as_ref().map_err(|why| format!("cannot read {query}: {why}")),
            None => {
                self.hold_up.get_or_insert(Outcome::Unanswered);
                Ok(&Json::Null)
            }
        }
    }

    /// As `read`, for what the template cannot do without.
    fn require(&mut self, query: Query) -> Answer<&'a Json> {
        let answer = self.read(query.clone())?;
        if answer.is_null() || answer.as_array().is_some_and(Vec::is_empty) {
            self.hold_up.get_or_insert(Outcome::Missing(query));
        }
        Ok(answer)
    }

    fn set(&mut self, map: &Rc<Map>, key: String, value: Value) -> Answer<()> {
        self.spend(key.len())?;
        self.changed_maps.push(map.clone());
        map.entries.borrow_mut().insert(key, value);
        Ok(())
    }
}

/// Changed maps may hold each other, in a ring or in a chain too long to drop by recursion.
impl Drop for Scope<'_> {
    fn drop(&mut self) {
        self.changed_maps.iter().for_each(|map| drop(map.entries.take()));
    }
}

pub fn call(scope: &mut Scope, name: &str, values: Vec<Value>) -> Answer {
    let function =
        BY_NAME.get(name).ok_or_else(|| format!("the embedded agent has no function `{name}`"))?;
    let is_shallow = SHALLOW.contains(&name);
    if !is_shallow {
        scope.spend(Value::from_iter(values.clone()).weigh()?)?;
    }
    let value = apply(scope, function, values)?;
    if !is_shallow {
        scope.spend(value.weigh()?)?;
    }
    Ok(value)
}

fn apply(scope: &mut Scope, (name, arity, work): &Function, values: Vec<Value>) -> Answer {
    if !arity.contains(&values.len()) {
        let wanted = match (*arity.start(), *arity.end()) {
            (least, ANY) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        return Err(format!("{name}: it has {} arguments, and takes {wanted}", values.len()));
    }
    work(&mut Call { scope, values }).map_err(|why| format!("{name}: {why}"))
}

/// A method, a field or a map's entry.
pub fn member(scope: &mut Scope, receiver: &Value, name: &str, mut values: Vec<Value>) -> Answer {
    let methods = match receiver {
        Value::Map(map) if map.owner.is_some() => nomad::ITEMS_METHODS,
        Value::Record(record) if record.kind == scratch::KIND => scratch::METHODS,
        Value::Record(record) if record.kind == time::KIND => time::METHODS,
        Value::Record(_) => nomad::RECORD_METHODS,
        _ => &[],
    };
    if let Some(method) = methods.iter().find(|method| method.0 == name) {
        // Last, so that the arguments keep their numbers.
        values.push(receiver.clone());
        let arity = method.1.start() + 1..=method.1.end() + 1;
        return apply(scope, &(method.0, arity, method.2), values);
    }
    if !values.is_empty() {
        return Err(format!("`.{name}` is not a method, and takes no arguments"));
    }
    match receiver {
        Value::Map(map) => match map.entries.borrow().get(name) {
            Some(value) => Ok(value.clone()),
            None if scope.inputs.error_on_missing_key => Err(format!("there is no key `{name}`")),
            None => Ok(map.zero.clone()),
        },
        _ => receiver
            .field(name)
            .cloned()
            .ok_or_else(|| format!("a {} has no `.{name}`", receiver.kind())),
    }
}

/// One call's arguments, of which there are as many as the function takes.
struct Call<'a, 'b> {
    scope: &'b mut Scope<'a>,
    values: Vec<Value>,
}

impl Call<'_, '_> {
    fn misfit(&self, at: usize, wanted: &str) -> String {
        format!("argument {} is a {}, and must be {wanted}", at + 1, self.values[at].kind())
    }

    fn bytes(&self, at: usize) -> Answer<&[u8]> {
        self.values[at].as_bytes().ok_or_else(|| self.misfit(at, "a string"))
    }

    fn text(&self, at: usize) -> Answer<String> {
        self.bytes(at).map(String::from_utf8_lossy).map(Cow::into_owned)
    }

    fn texts_from(&self, start: usize) -> Answer<Vec<String>> {
        (start..self.values.len()).map(|at| self.text(at)).collect()
    }

    /// Empty where the argument is left out.
    fn optional_text(&self, at: usize) -> Answer<String> {
        if at < self.values.len() { self.text(at) } else { Ok(String::new()) }
    }

    fn int(&self, at: usize) -> Answer<i64> {
        match self.values[at] {
            Value::Int(number) => Ok(number),
            Value::Float(number) if number.fract() == 0.0 => Ok(number as i64),
            _ => Err(self.misfit(at, "an integer")),
        }
    }

    fn count(&self, at: usize) -> Answer<usize> {
        self.int(at)?.try_into().map_err(|_| format!("argument {} cannot be negative", at + 1))
    }

    fn list(&self, at: usize) -> Answer<&[Value]> {
        match &self.values[at] {
            Value::List(items) => Ok(items),
            Value::Nil => Ok(&[]),
            _ => Err(self.misfit(at, "a list")),
        }
    }

    fn map(&self, at: usize) -> Answer<Rc<Map>> {
        match &self.values[at] {
            Value::Map(map) => Ok(map.clone()),
            _ => Err(self.misfit(at, "a map")),
        }
    }

    fn entries(&self, at: usize) -> Answer<Entries> {
        Ok(self.map(at)?.entries.borrow().clone())
    }

    fn last(&self) -> &Value {
        self.values.last().unwrap_or(&Value::Nil)
    }

    fn regex(&mut self, at: usize) -> Answer<regex::Regex> {
        self.scope.spend(16 << 10)?;
        let compiled =
            regex::RegexBuilder::new(&self.text(at)?).nest_limit(50).size_limit(1 << 20).build();
        compiled.map_err(|_| "the regular expression is invalid, or too large".into())
    }
}

/// The items of a JSON array; none for anything else.
fn each(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

fn text_of(json: &Json) -> Value {
    json.as_str().unwrap_or("").into()
}

fn int_of(json: &Json) -> Value {
    json.as_i64().unwrap_or(0).into()
}

fn sorted_texts(json: &Json) -> Value {
    let mut texts: Vec<_> = each(json).filter_map(Json::as_str).collect();
    texts.sort_unstable();
    Value::from_iter(texts)
}

fn map_of_texts(json: &Json) -> Value {
    let entries =
        json.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), text_of(it)));
    Value::map_with_zero(entries, "".into())
}
