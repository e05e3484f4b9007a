//! What the parts of a program say that they need, and the fewest RBAC rules that grant it. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use itertools::Itertools;
use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};

use crate::{Key, admission::Admission, cache::Handle, rbac};

#[derive(Clone, Default)]
pub(crate) struct Declared {
    permissions: BTreeSet<Permission>,
    /// The rules that the author gave, each with its namespace.
    pub(crate) granted: Vec<(Option<String>, PolicyRule)>,
    pub(crate) crds: Vec<CustomResourceDefinition>,
    /// The component that reconciles each resource.
    pub(super) reconcilers: BTreeMap<String, String>,
    /// The Lease of each component that has one.
    pub(super) leases: BTreeMap<String, Key>,
    pub(crate) probe_port: Option<u16>,
    pub(crate) webhooks: Option<Webhooks>,
    /// The Services that the API server calls.
    pub(super) services: BTreeSet<String>,
}

/// The settings of the webhook server.
#[derive(Clone)]
pub(crate) struct Webhooks {
    pub(crate) port: u16,
    pub(crate) has_url: bool,
    pub(crate) service: Option<String>,
    pub(crate) mounted: Option<PathBuf>,
}

/// `None` stands for all namespaces, or for all names.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Permission {
    namespace: Option<String>,
    group: String,
    resource: String,
    name: Option<String>,
    verb: &'static str,
}

/// The namespaces of an informer. `None` is all of them, as for a scope that follows labels.
fn namespaces(objects: &Handle) -> Vec<Option<String>> {
    let parts = objects.cache().scope.parts();
    parts.map_or(vec![None], |all| all.iter().map(|it| it.namespace().map(Into::into)).collect())
}

impl Declared {
    fn allow(
        &mut self,
        namespace: Option<&str>,
        (group, resource): (&str, &str),
        name: Option<&str>,
        verbs: &[&'static str],
    ) {
        self.permissions.extend(verbs.iter().map(|&verb| Permission {
            namespace: namespace.map(Into::into),
            group: group.into(),
            resource: resource.into(),
            // The name of a new object is not known when its creation is authorized.
            name: name.filter(|_| verb != "create").map(Into::into),
            verb,
        }));
    }

    /// On the objects of an informer, or on a subresource of theirs such as `/status`.
    pub(crate) fn allow_on(&mut self, objects: &Handle, subresource: &str, verbs: &[&'static str]) {
        let query = &objects.cache().query;
        let (group, resource) =
            (&query.resource.api().group, query.resource.api().plural.clone() + subresource);
        for namespace in namespaces(objects) {
            self.allow(namespace.as_deref(), (group, &resource), query.fields.name(), verbs);
        }
    }

    fn allow_events(&mut self, namespace: Option<&str>) {
        self.allow(namespace, ("", "events"), None, &["create", "patch"]);
    }

    /// A controller may record Events about its objects. Those of an object without a namespace are in `default`.
    pub(crate) fn note_controller(&mut self, objects: &Handle, component: &str) {
        let resource = &objects.cache().query.resource;
        self.reconcilers.entry(resource.to_string()).or_insert_with(|| component.into());
        for namespace in namespaces(objects) {
            self.allow_events(if resource.is_namespaced() { namespace.as_deref() } else { Some("default") });
        }
    }

    pub(crate) fn note_lease(&mut self, component: &str, lease: &Key) {
        self.leases.insert(component.into(), lease.clone());
        self.allow(
            lease.namespace(),
            ("coordination.k8s.io", "leases"),
            Some(lease.name()),
            &["create", "get", "update"],
        );
    }

    /// Adds what it takes to serve and register each component's webhooks.
    pub(crate) fn note_admissions(&mut self, namespace: &str, admissions: &[(String, Admission)]) {
        const FOLLOW: [&str; 3] = ["list", "watch", "update"];
        let Some(server) = self.webhooks.clone() else { return };
        let mut hosts = BTreeSet::new();
        for (component, admission) in admissions {
            let service = server.service.as_ref().unwrap_or(component);
            self.services.extend((!server.has_url).then(|| service.clone()));
            // Components behind one host name share the first one's certificate.
            if hosts.insert((!server.has_url).then_some(service)) && server.mounted.is_none() {
                let secret = format!("{component}-webhook");
                self.allow(
                    Some(namespace),
                    ("", "secrets"),
                    Some(&secret),
                    &["create", "list", "watch", "patch"],
                );
            }
            for (resource, name) in admission.configurations(component) {
                let resource = (&*resource.api().group, &*resource.api().plural);
                self.allow(None, resource, Some(name), &FOLLOW);
                self.allow(None, resource, None, &["create"]);
                self.allow_events(Some("default"));
            }
            for (converted, _) in &admission.conversions {
                self.allow(
                    None,
                    ("apiextensions.k8s.io", "customresourcedefinitions"),
                    Some(converted.name()),
                    &FOLLOW,
                );
            }
        }
    }

    /// The rules of each namespace, and under `None` of the cluster. No rule grants what a wider one does.
    pub(super) fn rules(&self) -> BTreeMap<Option<String>, Vec<PolicyRule>> {
        let is_covered = |it: &Permission| {
            let wider = [None, it.namespace.clone()].into_iter().cartesian_product([None, it.name.clone()]);
            let mut wider = wider.map(|(namespace, name)| Permission { namespace, name, ..it.clone() });
            wider.any(|other| other != *it && self.permissions.contains(&other))
        };
        let needed = self.permissions.iter().filter(|it| !is_covered(it)).collect_vec();
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for alike in needed.chunk_by(|a, b| Permission { verb: a.verb, ..(*b).clone() } == **a) {
            let (Permission { namespace, group, resource, name, .. }, verbs) =
                (alike[0], alike.iter().map(|it| it.verb).collect_vec());
            let resource_names = name.clone().map(|it| vec![it]);
            let rule = PolicyRule { resource_names, ..rbac::rule(&[group], &[resource], &verbs) };
            rules.entry(namespace.clone()).or_default().push(rule);
        }
        for (namespace, rule) in &self.granted {
            rules.entry(namespace.clone()).or_default().push(rule.clone());
        }
        rules
    }
}
