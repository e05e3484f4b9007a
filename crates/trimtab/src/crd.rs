//! Builds a CRD from Rust types, for a kind that `#[derive(CustomResource)]` does not fit: one whose `spec` is
//! optional or absent, whose status is no subresource, or whose type serves several kinds.
//!
//! ```
//! use kube::core::{ApiResource, GroupVersionKind};
//! use trimtab::{ResourceType, crd};
//!
//! #[derive(schemars::JsonSchema)]
//! struct Greeting {
//!     text: String,
//! }
//!
//! let api = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Greeting"));
//! let definition = crd::Definition::new(&ResourceType::new(api, true), crd::schema::<Greeting>())
//!     .column("Text", "string", ".text")
//!     .build();
//! assert_eq!(definition.metadata.name.as_deref(), Some("greetings.example.com"));
//! ```

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, CustomResourceDefinitionNames,
    CustomResourceDefinitionSpec, CustomResourceDefinitionVersion, CustomResourceSubresourceScale,
    CustomResourceSubresourceStatus, CustomResourceValidation, JSONSchemaProps,
};
use kube::core::{
    ObjectMeta,
    schema::{OptionalEnum, OptionalIntOrString, StructuralSchemaRewriter},
};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::json;

use crate::ResourceType;

/// The structural schema of `T`, by the rules of `#[derive(CustomResource)]`.
///
/// # Panics
///
/// As the derive does, if a CRD cannot express the schema. That depends on the type alone.
#[expect(clippy::expect_used, reason = "no data reaches it")]
pub fn schema<T: JsonSchema>() -> JSONSchemaProps {
    let generator = SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .with_transform(StructuralSchemaRewriter)
        .with_transform(OptionalEnum)
        .with_transform(OptionalIntOrString)
        .into_generator();
    let schema = generator.into_root_schema_for::<T>().to_value();
    JSONSchemaProps { title: None, ..serde_json::from_value(schema).expect("a schema that a CRD can hold") }
}

/// The schema of an object with these fields, none of them required.
pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, JSONSchemaProps)>) -> JSONSchemaProps {
    let fields: BTreeMap<_, _> = fields.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect();
    JSONSchemaProps {
        type_: Some("object".into()),
        properties: (!fields.is_empty()).then_some(fields),
        ..Default::default()
    }
}

/// Builds a CRD with one version, which is served and stored.
#[derive(Clone, Debug)]
#[must_use]
pub struct Definition {
    resource: ResourceType,
    short_names: Option<Vec<String>>,
    version: CustomResourceDefinitionVersion,
}

impl Definition {
    /// Defines `resource`. `schema` is that of a whole object, and may leave out `apiVersion`, `kind` and `metadata`.
    pub fn new(resource: &ResourceType, schema: JSONSchemaProps) -> Self {
        let version = CustomResourceDefinitionVersion {
            name: resource.api().version.clone(),
            served: true,
            storage: true,
            schema: Some(CustomResourceValidation { open_api_v3_schema: Some(schema) }),
            ..Default::default()
        };
        Self { resource: resource.clone(), short_names: None, version }
    }

    /// Adds a name that kubectl takes for the resource.
    pub fn short_name(mut self, name: &str) -> Self {
        self.short_names.get_or_insert_default().push(name.into());
        self
    }

    /// Adds a printer column, of a type such as `string` or `date`. The first one replaces the default Age column.
    pub fn column(mut self, title: &str, type_: &str, json_path: &str) -> Self {
        let column = CustomResourceColumnDefinition {
            name: title.into(),
            type_: type_.into(),
            json_path: json_path.into(),
            ..Default::default()
        };
        self.version.additional_printer_columns.get_or_insert_default().push(column);
        self
    }

    /// Makes `status` a subresource. By default it is written with the object.
    pub fn status_subresource(mut self) -> Self {
        let status = CustomResourceSubresourceStatus(json!({}));
        self.version.subresources.get_or_insert_default().status = Some(status);
        self
    }

    /// Serves the `scale` subresource from these fields.
    pub fn scale_subresource(mut self, paths: CustomResourceSubresourceScale) -> Self {
        self.version.subresources.get_or_insert_default().scale = Some(paths);
        self
    }

    /// The CRD, as [`Needs::with_crds`](crate::install::Needs::with_crds) takes it.
    pub fn build(self) -> CustomResourceDefinition {
        let api = self.resource.api();
        let scope = if self.resource.is_namespaced() { "Namespaced" } else { "Cluster" };
        CustomResourceDefinition {
            metadata: ObjectMeta { name: Some(self.resource.name().into()), ..Default::default() },
            spec: CustomResourceDefinitionSpec {
                group: api.group.clone(),
                scope: scope.into(),
                names: CustomResourceDefinitionNames {
                    kind: api.kind.clone(),
                    plural: api.plural.clone(),
                    singular: Some(api.kind.to_lowercase()),
                    short_names: self.short_names,
                    ..Default::default()
                },
                versions: vec![self.version],
                ..Default::default()
            },
            status: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::core::{ApiResource, GroupVersionKind};

    use super::*;

    #[test]
    fn a_definition_says_what_it_was_given_and_requires_no_spec() {
        let api = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v2", "Gadget"));
        let root = object([("metadata", object([])), ("spec", schema::<Vec<Option<bool>>>())]);
        let definition = Definition::new(&ResourceType::new(api, false), root)
            .short_name("gad")
            .column("First", "boolean", ".spec[0]")
            .status_subresource()
            .build();
        let fields = json!({
            "metadata": {"type": "object"},
            "spec": {"type": "array", "items": {"type": "boolean", "nullable": true}},
        });
        let expected = json!({
            "group": "example.com",
            "scope": "Cluster",
            "names": {"kind": "Gadget", "plural": "gadgets", "singular": "gadget", "shortNames": ["gad"]},
            "versions": [{
                "name": "v2",
                "served": true,
                "storage": true,
                "additionalPrinterColumns": [{"name": "First", "type": "boolean", "jsonPath": ".spec[0]"}],
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": fields}},
            }],
        });
        assert_eq!(definition.metadata.name.as_deref(), Some("gadgets.example.com"));
        assert_eq!(json!(definition.spec), expected);
    }
}
