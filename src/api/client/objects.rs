//! The routes for namespaces, node pools, ACL policies and CSI volumes.
//!
//! The embedded agent takes any name for a namespace or a node pool, so there each is only a variable.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::errors::{ClientError, ClientResult, optional};
use super::transport::Client;
use crate::api::record::short_hash;
use crate::model::{ClusterObject, ResourceKey, ResourceKind, Variable};

const PATH_PREFIX: &str = "trueup/cluster/";
const ITEM: &str = "object";

/// Where the embedded agent keeps it.
pub fn variable_of_object(key: &ResourceKey) -> Variable {
    let path = format!("{PATH_PREFIX}{}", short_hash(key.label()));
    Variable { namespace: key.namespace.clone(), path, ..Variable::default() }
}

pub fn object_in(key: &ResourceKey, variable: &Variable) -> ClusterObject {
    let body =
        variable.items.get(ITEM).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    ClusterObject { key: key.clone(), body, modify_index: variable.modify_index }
}

impl Client {
    fn object_request(&self, method: Method, key: &ResourceKey, rest: &str) -> RequestBuilder {
        let route = match key.kind {
            ResourceKind::Namespace => "namespace",
            ResourceKind::NodePool => "node/pool",
            ResourceKind::AclPolicy => "acl/policy",
            _ => "volume/csi",
        };
        const ESCAPED: &percent_encoding::AsciiSet =
            &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
        self.request(
            method,
            &format!("{route}/{}{rest}", utf8_percent_encode(&key.name, ESCAPED)),
            &key.namespace,
        )
    }

    pub async fn object(&self, key: &ResourceKey) -> ClientResult<Option<ClusterObject>> {
        if !self.is_nomad() {
            return Ok(self
                .variable(&variable_of_object(key))
                .await?
                .map(|it| object_in(key, &it)));
        }
        // Each claim on a CSI volume moves its modify index.
        let index = if key.kind == ResourceKind::CsiVolume { "CreateIndex" } else { "ModifyIndex" };
        let found = optional(self.call::<Value>(self.object_request(Method::GET, key, "")).await)?;
        Ok(found.map(|body| ClusterObject {
            key: key.clone(),
            modify_index: body[index].as_u64().unwrap_or(1),
            body,
        }))
    }

    /// Nomad has no compare-and-set for these, so the object is read just before it is written.
    async fn check_index(&self, key: &ResourceKey, expected: u64) -> ClientResult<()> {
        let found = self.object(key).await?.map_or(0, |it| it.modify_index);
        if found == expected { Ok(()) } else { Err(ClientError::Conflict) }
    }

    /// Writes the object, provided that it is still at `expect_index`. Returns the new index.
    pub async fn put_object(
        &self,
        ClusterObject { key, body, .. }: &ClusterObject,
        expect_index: u64,
    ) -> ClientResult<u64> {
        if !self.is_nomad() {
            let items = [(ITEM.to_owned(), body.to_string())].into();
            return self
                .put_variable(&Variable {
                    items,
                    modify_index: expect_index,
                    ..variable_of_object(key)
                })
                .await;
        }
        self.check_index(key, expect_index).await?;
        let request = match key.kind {
            // A volume that the storage provider has already is only registered.
            ResourceKind::CsiVolume => {
                let rest = if body["ExternalID"] == "" { "/create" } else { "" };
                self.object_request(Method::PUT, key, rest).json(&json!({"Volumes": [body]}))
            }
            _ => self.object_request(Method::PUT, key, "").json(body),
        };
        self.call_ignoring_reply(request).await?;
        Ok(self.object(key).await?.ok_or(ClientError::Conflict)?.modify_index)
    }

    pub async fn delete_object(&self, key: &ResourceKey, expect_index: u64) -> ClientResult<()> {
        if !self.is_nomad() {
            return self
                .delete_variable(&Variable {
                    modify_index: expect_index,
                    ..variable_of_object(key)
                })
                .await;
        }
        self.check_index(key, expect_index).await?;
        self.call_ignoring_reply(self.object_request(Method::DELETE, key, "")).await
    }

    /// Whether a namespace can be deleted only once it has no variable.
    pub fn deletes_only_empty_namespaces(&self) -> bool {
        self.is_nomad()
    }
}
