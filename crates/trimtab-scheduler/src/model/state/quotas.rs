//! The quotas that count pods from their creation, and the gang that has precedence in each.

use std::collections::{BTreeMap, BTreeSet};

use trimtab::Key;

use super::{GangId, State};
use crate::{
    amounts::Amounts,
    facts::{QuotaFacts, Text},
    time::Time,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuotaKey {
    pub key: Key,
    /// Whether it counts the namespace's descendants too.
    pub is_hierarchical: bool,
}

/// A gang whose missing members a quota has refused, so that no other gang is to take that quota first.
#[derive(Clone)]
pub struct Precedence {
    pub gang: GangId,
    /// What its missing members request.
    pub missing: Amounts,
    /// Whether the quota has room for them, and since when that has been as it is.
    pub has_room: bool,
    pub since: Time,
}

#[derive(Clone, Default)]
pub struct Quotas {
    pub all: BTreeMap<QuotaKey, QuotaFacts>,
    pub precedence: BTreeMap<QuotaKey, Precedence>,
    /// The gangs under a quota that have members yet to be created.
    pub incomplete: BTreeSet<GangId>,
    /// The gangs that had precedence and did not use it.
    pub forfeited: BTreeSet<GangId>,
}

sizes!(Quotas: all, precedence, incomplete, forfeited);

impl State {
    /// The quotas that count a namespace's pods.
    pub fn quotas_over<'a>(
        &'a self,
        namespace: &'a Text,
    ) -> impl Iterator<Item = (&'a QuotaKey, &'a QuotaFacts)> {
        self.queues.tenants.lineage(namespace).flat_map(move |above| {
            let first = QuotaKey { key: Key::new(above, ""), is_hierarchical: false };
            let quotas =
                self.quotas.all.range(first..).take_while(move |(it, _)| it.key.namespace() == Some(above));
            quotas.filter(move |(it, _)| it.is_hierarchical || above == namespace)
        })
    }
}
