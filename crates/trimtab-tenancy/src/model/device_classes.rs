//! Which device classes serve an extended resource, and so whose claims count under its name in a quota.

use std::collections::BTreeMap;

use super::measure::{DEVICE_CLASS, DEVICE_GROUP, Measure};
use super::objects::{GroupResource, Watch};
use super::{Forest, Name, Progress};

/// Before a class's name, this makes an extended resource that the class serves.
const IMPLICIT: &str = "deviceclass.resource.kubernetes.io/";

/// They are watched from when a limit first names an extended resource.
#[derive(Default)]
pub(crate) struct DeviceClasses {
    pub watch: Watch,
    pub progress: Progress,
    /// The `extendedResourceName` of each class that has one.
    extended: BTreeMap<Name, String>,
}

/// The extended resource that a name in `hard` limits.
pub(crate) fn extended_resource(name: &str) -> Option<&str> {
    let resource = name.strip_prefix("requests.").filter(|it| it.contains('/'))?;
    Measure::of(name).filter(|it| it.resource == GroupResource::pods()).map(|_| resource)
}

impl DeviceClasses {
    pub fn resource() -> GroupResource {
        GroupResource::new(DEVICE_GROUP, "deviceclasses")
    }

    /// Records what a class serves, and tells whether that changed.
    pub fn put(&mut self, class: Name, extended: Option<String>) -> bool {
        let changed = self.extended.remove(&class) != extended;
        self.extended.extend(extended.map(|it| (class, it)));
        changed
    }

    /// The amounts of claims that count under a name in `hard`, besides the requests of pods.
    pub fn measures(&self, name: &str) -> Vec<Measure> {
        let Some(wanted) = extended_resource(name) else { return Vec::new() };
        let implicit = wanted.strip_prefix(IMPLICIT);
        let serving = self.extended.iter().filter(|&(class, it)| it == wanted || implicit == Some(&**class));
        let measure = |class| Measure {
            resource: GroupResource::device_claims(),
            key: format!("{class}{DEVICE_CLASS}"),
        };
        serving.map(|(class, _)| measure(class)).collect()
    }
}

impl Forest {
    /// All that counts under a name in a hierarchical quota's `hard`.
    pub fn measures(&self, name: &str) -> impl Iterator<Item = Measure> + use<> {
        Measure::of(name).into_iter().chain(self.classes.measures(name))
    }

    pub fn limits_extended_resources(&self) -> bool {
        self.limited.keys().any(|name| extended_resource(name).is_some())
    }

    /// Whether it is not known yet if claims count against some limit on an extended resource.
    pub fn awaits_classes(&self) -> bool {
        self.classes.watch != Watch::Loaded && self.limits_extended_resources()
    }

    /// Whether they do, or may turn out to.
    pub fn may_count_claims_with_pods(&self) -> bool {
        self.awaits_classes() || self.limited.keys().any(|name| !self.classes.measures(name).is_empty())
    }
}
