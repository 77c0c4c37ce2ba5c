//! A job's fingerprint. It must stay the same across releases, because a changed hash redeploys the
//! job.
//!
//! The hash is the SHA-256 of the job's JSON with sorted keys and without unset fields, so adding a
//! field to the model changes no hash. JSON alone does not show which fields are unset (`count = 0`
//! is set, `leader = false` is not), so a serializer that sees the Rust types decides.

use serde::ser::{self, Impossible, Serialize};
use serde_json::{Error, Value};
use sha2::{Digest, Sha256};

use crate::model::Job;

pub fn spec_hash(job: &Job) -> String {
    let mut json = job.serialize(HashSerializer).map_or(Value::Null, |it| it.json);
    json.sort_all_objects();
    hex::encode(Sha256::digest(json.to_string()))
}

struct HashSerializer;

struct Serialized {
    json: Value,
    is_unset: bool,
}

/// A list, map or struct under construction.
#[derive(Default)]
struct Collection {
    keys: Vec<String>,
    values: Vec<Value>,
}

macro_rules! plain_values {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method(self, value: $kind) -> Result<Serialized, Error> {
            let is_unset = value == <$kind>::default();
            Ok(Serialized { is_unset, json: serde_json::to_value(value)? })
        }
    )*};
}

/// The model has no enums or tuples.
macro_rules! unused_shapes {
    ($($method:ident($($argument:ty),*) -> $result:ty),*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$result, Error> {
            Err(ser::Error::custom("a shape that a job does not have"))
        }
    )*};
}

type Never = Impossible<Serialized, Error>;
type Name = &'static str;

impl ser::Serializer for HashSerializer {
    type Ok = Serialized;
    type Error = Error;
    type SerializeSeq = Collection;
    type SerializeMap = Collection;
    type SerializeStruct = Collection;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeStructVariant = Never;

    plain_values!(serialize_bool: bool, serialize_char: char, serialize_str: &str,
        serialize_bytes: &[u8], serialize_f32: f32, serialize_f64: f64, serialize_i8: i8,
        serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_u8: u8,
        serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);

    unused_shapes!(serialize_unit_struct(Name) -> Serialized,
        serialize_unit_variant(Name, u32, Name) -> Serialized, serialize_tuple(usize) -> Never,
        serialize_tuple_struct(Name, usize) -> Never,
        serialize_tuple_variant(Name, u32, Name, usize) -> Never,
        serialize_struct_variant(Name, u32, Name, usize) -> Never);

    fn serialize_none(self) -> Result<Serialized, Error> {
        Ok(Serialized { json: Value::Null, is_unset: true })
    }

    fn serialize_unit(self) -> Result<Serialized, Error> {
        self.serialize_none()
    }

    /// A zero that was written counts as set, but an empty list or map does not.
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Serialized, Error> {
        let Serialized { json, is_unset } = value.serialize(self)?;
        Ok(Serialized { is_unset: is_unset && (json.is_array() || json.is_object()), json })
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<Serialized, Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Result<Serialized, Error> {
        value.serialize(self)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Collection, Error> {
        Ok(Collection::default())
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Collection, Error> {
        Ok(Collection::default())
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Collection, Error> {
        Ok(Collection::default())
    }
}

impl Collection {
    fn into_object(self) -> Value {
        self.keys.into_iter().zip(self.values).collect()
    }
}

impl ser::SerializeSeq for Collection {
    type Ok = Serialized;
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.values.push(value.serialize(HashSerializer)?.json);
        Ok(())
    }

    fn end(self) -> Result<Serialized, Error> {
        Ok(Serialized { is_unset: self.values.is_empty(), json: self.values.into() })
    }
}

impl ser::SerializeMap for Collection {
    type Ok = Serialized;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.keys.push(serde_json::from_value(serde_json::to_value(key)?)?);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        ser::SerializeSeq::serialize_element(self, value)
    }

    fn end(self) -> Result<Serialized, Error> {
        Ok(Serialized { is_unset: self.values.is_empty(), json: self.into_object() })
    }
}

impl ser::SerializeStruct for Collection {
    type Ok = Serialized;
    type Error = Error;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        key: Name,
        value: &T,
    ) -> Result<(), Error> {
        let field = value.serialize(HashSerializer)?;
        if !field.is_unset {
            self.keys.push(key.into());
            self.values.push(field.json);
        }
        Ok(())
    }

    /// An empty block, such as `vault {}`, still counts as set.
    fn end(self) -> Result<Serialized, Error> {
        Ok(Serialized { is_unset: false, json: self.into_object() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hash_of(group: Value) -> String {
        spec_hash(&serde_json::from_value(json!({"ID": "a", "TaskGroups": [group]})).unwrap())
    }

    #[test]
    fn the_hash_leaves_out_unset_fields() {
        let written = r#"{"ID":"a","TaskGroups":[{"Count":0,"Tasks":[{"Name":"t"}]}]}"#;
        let task = json!({"Name": "t", "Leader": false, "User": "", "Env": {}, "Templates": []});
        assert_eq!(
            hash_of(json!({"Count": 0, "Tasks": [task]})),
            hex::encode(Sha256::digest(written))
        );
    }

    #[test]
    fn a_written_zero_or_an_empty_block_changes_the_hash() {
        let tasks = [
            json!({}),
            json!({"KillTimeout": 0}),
            json!({"Vault": {}}),
            json!({"Env": {"A": ""}}),
            json!({"Config": {"privileged": false}}),
            json!({"Templates": [{}]}),
            json!({"Templates": [{"Uid": 0}]}),
        ];
        let hashes = tasks.iter().map(|task| hash_of(json!({"Tasks": [task]})));
        assert_eq!(hashes.collect::<std::collections::BTreeSet<_>>().len(), tasks.len());
    }
}
