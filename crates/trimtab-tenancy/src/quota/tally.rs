//! The most that some namespaces can come to use, by the watches and by what is reserved.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use trimtab::Quantity;

use super::ledger::Write;
use crate::model::facts::Bounds;
use crate::model::measure::Measure;
use crate::model::objects::GroupResource;
use crate::model::usage::{PodRef, Usage};
use crate::model::{Model, Name};

/// A name has one object at a time, so it counts as the largest of its forms: that shown, and those reserved.
pub(crate) struct Tally<'a> {
    pub model: &'a Model,
    pub namespaces: &'a HashSet<&'a str>,
    pub bounds: &'a Bounds,
    pub reserved: &'a [(&'a Write, &'a Usage)],
}

/// By namespace and name: the uid and usage of each form.
type Forms<'a> = HashMap<(&'a str, &'a Name), Vec<(&'a Name, &'a Usage)>>;

impl<'a> Tally<'a> {
    /// Under a name in a hierarchical quota's `hard`.
    pub fn of_name(&self, name: &str) -> Quantity {
        let Some(own) = Measure::of(name) else { return Quantity::ZERO };
        let claims = self.model.forest.classes.measures(name);
        if claims.is_empty() {
            return self.of(&own);
        }
        self.of(&own) + claims.iter().map(|it| self.of(it)).sum() - self.counted_twice(&own.key, &claims)
    }

    pub fn of(&self, Measure { resource, key }: &Measure) -> Quantity {
        let Some(counts) = self.model.counts.get(resource) else { return Quantity::ZERO };
        let mut largest = HashMap::<_, Quantity>::new();
        for (write, usage) in self.reserved_for(resource) {
            let most = largest.entry((&write.namespace, &write.name)).or_default();
            *most = usage.under(self.bounds, key).max(*most);
        }
        let unseen = largest.into_iter().map(|((namespace, name), most)| {
            let shown = counts.get(namespace, name).map(|it| it.usage.under(self.bounds, key));
            (most - shown.unwrap_or_default()).max(Quantity::ZERO)
        });
        self.namespaces.iter().map(|namespace| counts.used(namespace, self.bounds, key)).chain(unseen).sum()
    }

    fn reserved_for(&self, resource: &GroupResource) -> impl Iterator<Item = (&'a Write, &'a Usage)> {
        let all = self.reserved.iter().copied();
        all.filter(|(write, _)| write.resource == *resource && self.namespaces.contains(&*write.namespace))
    }

    fn reserved_forms(&self, resource: &GroupResource) -> Forms<'a> {
        let all = self.reserved_for(resource);
        all.map(|(write, usage)| ((&*write.namespace, &write.name), (&write.uid, usage))).into_group_map()
    }

    /// The devices that are both in a pod's requests and in the claims that were generated for it. A name that another
    /// object may have taken since gives none, because that object could then hide behind the first.
    fn counted_twice(&self, requests: &str, devices: &[Measure]) -> Quantity {
        let (pods, counts) = (GroupResource::pods(), &self.model.counts);
        let reserved_pods = self.reserved_forms(&pods);
        let of_pod = |((namespace, pod), claimed): ((&str, &PodRef), Quantity)| {
            let shown = counts.get(&pods).and_then(|it| it.get(namespace, &pod.name));
            let reserved = reserved_pods.get(&(namespace, &pod.name)).into_iter().flatten().copied();
            let mut forms = reserved.chain(shown.map(|it| (&it.uid, &*it.usage)));
            let asked = forms.try_fold(Quantity::ZERO, |most, (uid, usage)| {
                (*uid == pod.uid).then(|| usage.under(self.bounds, requests).max(most))
            });
            asked.unwrap_or_default().min(claimed)
        };
        self.generated(devices).into_iter().map(of_pod).sum()
    }

    /// The devices in generated claims, by namespace and pod.
    fn generated(&self, devices: &[Measure]) -> HashMap<(&'a str, &'a PodRef), Quantity> {
        let claims = GroupResource::device_claims();
        let (mut forms, mut by_pod) = (self.reserved_forms(&claims), HashMap::new());
        let Some(counts) = self.model.counts.get(&claims) else { return by_pod };
        for &namespace in self.namespaces {
            for (name, shown) in counts.objects_in(namespace) {
                if shown.usage.pod.is_some() || forms.contains_key(&(namespace, name)) {
                    forms.entry((namespace, name)).or_default().push((&shown.uid, &shown.usage));
                }
            }
        }
        let size = |usage: &Usage| devices.iter().map(|it| usage.under(self.bounds, &it.key)).sum();
        for ((namespace, _), forms) in forms {
            if let Ok(Some(pod)) = forms.iter().map(|&(_, usage)| usage.pod.as_ref()).all_equal_value() {
                let largest: Option<Quantity> = forms.iter().map(|(_, usage)| size(usage)).max();
                *by_pod.entry((namespace, pod)).or_default() += largest.unwrap_or_default();
            }
        }
        by_pod
    }
}
