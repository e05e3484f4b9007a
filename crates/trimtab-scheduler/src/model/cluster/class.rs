//! Waiting pods that are alike in all that decides where they fit, and the counts and pool that they share.

use std::{collections::BTreeSet, hash::BuildHasher, sync::Arc};

use foldhash::fast::FixedState;

use super::{ClassId, Cluster, NodeId, Pool, PoolId, PoolKey, ShapeId, TermId, gpus};
use crate::{
    amounts::Resource,
    facts::{Demands, DeviceNeed, Footprint, Term, Text},
    packing,
};

/// This many of the newest classes outlive their pods, so that a workload whose pods come one by one does not
/// have its counts rebuilt for each.
const KEPT: usize = 32;

/// The terms are in the order of those in its [`Demands`].
#[derive(Clone)]
pub struct Class {
    pool: PoolId,
    pub gpu_shape: packing::Shape,
    pub affinity: Vec<TermId>,
    pub spread: Vec<TermId>,
    pub soft_spread: Vec<TermId>,
    pub preferences: Vec<TermId>,
}

impl Cluster {
    /// A class has only the labels that some term selects by. So the pods of an indexed Job share one.
    pub fn acquire_class(&mut self, shape: ShapeId, demands: Demands) -> ClassId {
        let own: BTreeSet<_> = demands.terms().flat_map(Term::label_keys).collect();
        let is_selected = |key: &Text| own.contains(key) || self.topology.selected_keys.contains(key);
        let footprint = self.footprint(shape);
        let shape = self.acquire_shape(footprint.with_labels(footprint.labels.filtered(is_selected)));
        let class = self.class_of((shape, demands));
        self.release_shape(shape);
        class
    }

    /// The label keys that terms have begun to select by, and that older classes lack.
    pub fn take_new_keys(&mut self) -> BTreeSet<Text> {
        std::mem::take(&mut self.topology.new_keys)
    }

    fn class_of(&mut self, key: (ShapeId, Demands)) -> ClassId {
        let shape = key.0;
        if let Some(id) = self.classes.reuse(&key) {
            return id;
        }
        let (demands, pool) = (&key.1, self.acquire_pool(shape, &key.1));
        let selectors: Vec<_> = demands.devices.iter().flat_map(DeviceNeed::selectors).collect();
        let reach = FixedState::default().hash_one((&self.pools[pool].key, selectors));
        let gpu_shape = gpus::shape(&self.footprint(shape).request, reach);
        let mut acquire = |term: &Term| self.topology.acquire_term(term, &self.nodes);
        let class = Class {
            pool,
            gpu_shape,
            affinity: demands.affinity.iter().map(&mut acquire).collect(),
            spread: demands.spread.iter().map(|it| acquire(&it.term)).collect(),
            soft_spread: demands.soft_spread.iter().map(&mut acquire).collect(),
            preferences: demands.preferences.iter().map(|it| acquire(&it.0)).collect(),
        };
        self.topology.shapes.retain(shape);
        let id = self.classes.insert(key, class);
        self.recent_classes.push_back(self.classes.retain(id));
        self.keep_recent_classes(KEPT);
        id
    }

    fn acquire_pool(&mut self, shape: ShapeId, demands: &Demands) -> PoolId {
        let requested = self.footprint(shape).request.iter().map(|it| it.0);
        let rare = requested.filter(|it| matches!(it, Resource::Other(_))).cloned().collect();
        let key = PoolKey { reach: demands.reach.clone(), rare };
        key.rare.iter().for_each(|resource| self.rank_by(resource));
        if let Some(id) = self.pools.reuse(&key) {
            return id;
        }
        let mut pool = Pool::default();
        let mut consider =
            |id: &NodeId| pool.consider(&key, *id, &self.nodes[*id].name, self.nodes[*id].facts.as_ref());
        match key.reach.only_node() {
            Some(name) => self.by_name.get(name).into_iter().for_each(&mut consider),
            None => self.by_name.values().for_each(&mut consider),
        }
        self.pools.insert(key, pool)
    }

    pub fn retain_class(&mut self, id: ClassId) -> ClassId {
        self.classes.retain(id)
    }

    pub fn release_class(&mut self, id: ClassId) {
        let Some(slot) = self.classes.release(id) else { return };
        let Class { pool, affinity, spread, soft_spread, preferences, .. } = slot.value;
        self.pools.release(pool);
        for term in [affinity, spread, soft_spread, preferences].concat() {
            self.topology.release_term(term);
        }
        self.release_shape(slot.key.0);
    }

    /// Releases all but the `most` newest of the classes that are kept without pods.
    pub fn keep_recent_classes(&mut self, most: usize) {
        while self.recent_classes.len() > most
            && let Some(oldest) = self.recent_classes.pop_front()
        {
            self.release_class(oldest);
        }
    }

    pub fn class(&self, id: ClassId) -> &Class {
        &self.classes[id].value
    }

    pub fn pool(&self, class: &Class) -> &Pool {
        &self.pools[class.pool].value
    }

    pub fn shape_of(&self, class: ClassId) -> ShapeId {
        self.classes[class].key.0
    }

    pub fn demands(&self, class: ClassId) -> &Demands {
        &self.classes[class].key.1
    }

    pub fn footprint_of(&self, class: ClassId) -> &Arc<Footprint> {
        self.footprint(self.shape_of(class))
    }

    /// Whether the pods around a node, and not only its room, decide if its pods fit there.
    pub fn depends_on_neighbors(&self, id: ClassId) -> bool {
        let footprint = self.footprint_of(id);
        self.required_terms(id).next().is_some()
            || !footprint.ports.is_empty()
            || !footprint.disks.is_empty()
            || !self.shape(self.shape_of(id)).matched_by.is_empty()
    }

    /// The terms whose counts decide where its pods may go.
    pub fn required_terms(&self, id: ClassId) -> impl Iterator<Item = TermId> {
        let (class, shape) = (self.class(id), self.shape(self.shape_of(id)));
        class.affinity.iter().chain(&class.spread).chain(&shape.repels).copied()
    }
}
