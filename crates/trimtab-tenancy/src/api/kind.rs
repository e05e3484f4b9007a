//! Declares a kind and generates its CRD from its Rust types.
//!
//! `kube`'s derive does not fit: it requires `spec`, which manifests of these kinds often leave out, and it
//! turns a status into a subresource.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, CustomResourceDefinitionNames,
    CustomResourceDefinitionSpec, CustomResourceDefinitionVersion, CustomResourceValidation, JSONSchemaProps,
};
use kube::api::ObjectMeta;
use schemars::{JsonSchema, generate::SchemaSettings};

/// What a CRD says beyond the types.
#[derive(Default)]
pub(super) struct Presentation {
    pub description: &'static str,
    pub short_name: Option<&'static str>,
    /// The one name that an object may have.
    pub only_name: Option<&'static str>,
    /// Title and JSON path of each column of `kubectl get`, before the age.
    pub columns: &'static [(&'static str, &'static str)],
}

macro_rules! kind {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $plural:literal, $scope:ident, $spec:ty, $status:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct $name {
            /// The standard metadata.
            pub metadata: kube::api::ObjectMeta,
            /// What is asked for.
            pub spec: $spec,
            /// What was found.
            pub status: $status,
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = $crate::api::names::API_VERSION;
            const GROUP: &'static str = $crate::api::names::GROUP;
            const KIND: &'static str = $kind;
            const VERSION: &'static str = $crate::api::names::VERSION;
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
                object.serialize_field("apiVersion", $crate::api::names::API_VERSION)?;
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

pub(super) fn crd<K: k8s_openapi::Resource, Spec: JsonSchema, Status: JsonSchema>(
    scope: &str,
    presentation: &Presentation,
) -> CustomResourceDefinition {
    let typed = |name: &str| JSONSchemaProps { type_: Some(name.into()), ..Default::default() };
    let mut metadata = typed("object");
    if let Some(only) = presentation.only_name {
        let name = JSONSchemaProps { pattern: Some(format!("^{only}$")), ..typed("string") };
        metadata.properties = Some([("name".into(), name)].into());
    }
    let properties = [
        ("apiVersion".into(), typed("string")),
        ("kind".into(), typed("string")),
        ("metadata".into(), metadata),
        ("spec".into(), schema::<Spec>()),
        ("status".into(), schema::<Status>()),
    ];
    let root = JSONSchemaProps {
        description: Some(presentation.description.into()),
        properties: Some(properties.into()),
        ..typed("object")
    };
    let column = |name: &str, path: &str, type_: &str| CustomResourceColumnDefinition {
        name: name.into(),
        json_path: path.into(),
        type_: type_.into(),
        ..Default::default()
    };
    let columns = presentation.columns.iter().map(|(name, path)| column(name, path, "string"));
    let age = column("Age", ".metadata.creationTimestamp", "date");
    CustomResourceDefinition {
        metadata: ObjectMeta {
            name: Some(format!("{}.{}", K::URL_PATH_SEGMENT, K::GROUP)),
            ..Default::default()
        },
        spec: CustomResourceDefinitionSpec {
            group: K::GROUP.into(),
            scope: scope.into(),
            names: CustomResourceDefinitionNames {
                kind: K::KIND.into(),
                plural: K::URL_PATH_SEGMENT.into(),
                singular: Some(K::KIND.to_lowercase()),
                short_names: presentation.short_name.map(|name| vec![name.into()]),
                ..Default::default()
            },
            versions: vec![CustomResourceDefinitionVersion {
                name: K::VERSION.into(),
                served: true,
                storage: true,
                schema: Some(CustomResourceValidation { open_api_v3_schema: Some(root) }),
                additional_printer_columns: Some(columns.chain([age]).collect()),
                ..Default::default()
            }],
            ..Default::default()
        },
        status: None,
    }
}

#[expect(clippy::expect_used, reason = "depends on our own types alone, and every test installs the result")]
fn schema<T: JsonSchema>() -> JSONSchemaProps {
    let generator = SchemaSettings::openapi3()
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        })
        .with_transform(kube::core::schema::StructuralSchemaRewriter)
        .into_generator();
    let schema = generator.into_root_schema_for::<T>().to_value();
    JSONSchemaProps { title: None, ..serde_json::from_value(schema).expect("a generated schema is valid") }
}
