//! Types, and the conversions that Nomad makes between them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{MappingKind, SequenceKind, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Any,
    Bool,
    Number,
    String,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Object(BTreeMap<Arc<str>, Type>),
}

impl Type {
    pub fn of(value: &Value) -> Self {
        fn shared<'a>(items: impl Iterator<Item = &'a Value>) -> Box<Type> {
            Box::new(common_type(items).unwrap_or(Type::Any))
        }
        match value {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Bool,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Sequence(kind, it) => match kind {
                SequenceKind::Tuple => Self::Tuple(it.items.iter().map(Self::of).collect()),
                SequenceKind::List => Self::List(shared(it.items.iter())),
                SequenceKind::Set => Self::Set(shared(it.items.iter())),
            },
            Value::Mapping(MappingKind::Map, it) => Self::Map(shared(it.items.values())),
            Value::Mapping(MappingKind::Object, it) => {
                Self::Object(it.items.iter().map(|(k, v)| (k.clone(), Self::of(v))).collect())
            }
        }
    }

    fn elements(&self) -> Vec<&Self> {
        match self {
            Self::List(element) | Self::Set(element) | Self::Map(element) => vec![element],
            Self::Tuple(elements) => elements.iter().collect(),
            Self::Object(fields) => fields.values().collect(),
            _ => Vec::new(),
        }
    }

    pub fn convert(&self, value: &Value) -> Result<Value, String> {
        match self {
            _ if *value == Value::Null => Ok(Value::Null),
            Self::Any => Ok(value.clone()),
            Self::Bool => value.to_bool().map(Value::Bool),
            Self::Number => value.to_number().map(Value::Number),
            Self::String => value.to_text().map(Value::String),
            Self::List(element) => Ok(Value::list(element.convert_all(value.items()?.iter())?)),
            Self::Set(element) => {
                Ok(Value::sequence(SequenceKind::Set, element.convert_all(value.items()?.iter())?))
            }
            Self::Map(element) => {
                let entries = value.entries()?;
                let values = element.convert_all(entries.values())?;
                Ok(Value::mapping(MappingKind::Map, entries.keys().cloned().zip(values).collect()))
            }
            Self::Tuple(types) => {
                let items = value.items()?;
                if items.len() != types.len() {
                    let (wanted, found) = (types.len(), items.len());
                    return Err(format!("expected a tuple of length {wanted}, found {found}"));
                }
                let items = types.iter().zip(items).map(|(kind, item)| kind.convert(item));
                Ok(Value::tuple(items.collect::<Result<Vec<_>, _>>()?))
            }
            Self::Object(fields) => {
                let entries = value.entries()?;
                let fields = fields.iter().map(|(name, kind)| {
                    let field = entries.get(name).ok_or(format!("`{name}` is missing"))?;
                    Ok((name.clone(), kind.convert(field).map_err(|it| format!("`{name}`: {it}"))?))
                });
                Ok(Value::object(fields.collect::<Result<Vec<_>, String>>()?))
            }
        }
    }

    /// Converts every value to this type. For `Any`, they are converted to the one type that they
    /// can all take.
    pub fn convert_all<'a>(
        &self,
        values: impl Iterator<Item = &'a Value> + Clone,
    ) -> Result<Vec<Value>, String> {
        if *self != Self::Any {
            return values.map(|value| self.convert(value)).collect();
        }
        let shared = common_type(values.clone()).ok_or("the elements must all have one type")?;
        values.map(|value| shared.convert(value)).collect()
    }
}

fn common_type<'a>(values: impl Iterator<Item = &'a Value>) -> Option<Type> {
    unify(values.map(Type::of).collect::<Vec<_>>().iter().collect())
}

/// Returns the type that all of these convert to, if there is one.
pub fn unify(mut types: Vec<&Type>) -> Option<Type> {
    types.retain(|kind| **kind != Type::Any);
    let Some(&first) = types.first() else { return Some(Type::Any) };
    let all = |test: &dyn Fn(&Type) -> bool| types.iter().all(|kind| test(kind));
    let element = || unify(types.iter().flat_map(|kind| kind.elements()).collect()).map(Box::new);
    let columns = || {
        let rows: Vec<_> = types.iter().map(|kind| kind.elements()).collect();
        let column = |index| unify(rows.iter().map(|row: &Vec<&Type>| row[index]).collect());
        (0..rows[0].len()).map(column).collect::<Option<Vec<_>>>()
    };
    match first {
        _ if all(&|kind| kind == first) => Some(first.clone()),
        _ if all(&|kind| matches!(kind, Type::Bool | Type::Number | Type::String)) => {
            types.contains(&&Type::String).then_some(Type::String)
        }
        Type::Tuple(own) if all(&|it| matches!(it, Type::Tuple(it) if it.len() == own.len())) => {
            columns().map(Type::Tuple)
        }
        Type::Object(own)
            if all(&|it| matches!(it, Type::Object(it) if it.keys().eq(own.keys()))) =>
        {
            Some(Type::Object(own.keys().cloned().zip(columns()?).collect()))
        }
        _ if all(&|kind| matches!(kind, Type::Object(_) | Type::Map(_))) => {
            element().map(Type::Map)
        }
        _ if all(&|kind| matches!(kind, Type::Tuple(_) | Type::List(_) | Type::Set(_))) => {
            let is_set =
                !all(&|it| !matches!(it, Type::Set(_))) && all(&|it| !matches!(it, Type::List(_)));
            element().map(if is_set { Type::Set } else { Type::List })
        }
        _ => None,
    }
}
