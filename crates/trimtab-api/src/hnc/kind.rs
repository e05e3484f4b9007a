//! Declares a kind and generates its CRD from its Rust types.
//!
//! `kube`'s derive does not fit: it requires `spec`, which manifests of these kinds often leave out, and it
//! turns a status into a subresource.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use schemars::JsonSchema;
use trimtab::{
    Kind, ResourceType,
    crd::{Definition, object, schema},
};

/// The path of the last column of each kind.
pub(super) const CREATED: &str = ".metadata.creationTimestamp";

macro_rules! kind {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $plural:literal, $scope:ident, $spec:ty, $status:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            /// The standard metadata.
            pub metadata: kube::api::ObjectMeta,
            /// What is asked for.
            pub spec: $spec,
            /// What was found.
            pub status: $status,
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = $crate::hnc::names::API_VERSION;
            const GROUP: &'static str = $crate::hnc::names::GROUP;
            const KIND: &'static str = $kind;
            const VERSION: &'static str = $crate::hnc::names::VERSION;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::$scope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = kube::api::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeStruct;
                let mut object = serializer.serialize_struct($kind, 5)?;
                object.serialize_field("apiVersion", $crate::hnc::names::API_VERSION)?;
                object.serialize_field("kind", $kind)?;
                object.serialize_field("metadata", &self.metadata)?;
                object.serialize_field("spec", &self.spec)?;
                if self.status != <$status>::default() {
                    object.serialize_field("status", &self.status)?;
                }
                object.end()
            }
        }
    };
}
pub(super) use kind;

/// `only_name` is the one name that an object may have.
pub(super) fn definition<K: Kind, Spec: JsonSchema, Status: JsonSchema>(
    description: &str,
    only_name: Option<&str>,
) -> Definition {
    let name =
        only_name.map(|only| JSONSchemaProps { pattern: Some(format!("^{only}$")), ..schema::<String>() });
    let root = object([
        ("apiVersion", schema::<String>()),
        ("kind", schema::<String>()),
        ("metadata", object(name.map(|name| ("name", name)))),
        ("spec", schema::<Spec>()),
        ("status", schema::<Status>()),
    ]);
    Definition::new(
        &ResourceType::of::<K>(),
        JSONSchemaProps { description: Some(description.into()), ..root },
    )
}
