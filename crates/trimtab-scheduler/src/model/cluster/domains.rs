//! Running counts of pods in topology domains, for each affinity term and spread that some pod has.
//!
//! Pods with one footprint share a *shape*. Which terms match a shape is settled when either appears, so placing
//! or removing a pod only adds to the counts that concern it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::{Counts, Interner, Node, NodeId, ShapeId, Table, TermId};
use crate::{
    facts::{Footprint, Labels, Term, Text},
    work,
};

#[derive(Default)]
pub struct Topology {
    pub shapes: Interner<ShapeId, Footprint, Shape>,
    pub terms: Interner<TermId, Term, Tally>,
    shapes_by_namespace: BTreeMap<Text, BTreeSet<ShapeId>>,
    namespace_labels: HashMap<Text, Labels>,
}

#[derive(Default)]
pub struct Shape {
    /// The terms that count it.
    pub matched_by: Vec<TermId>,
    /// Its own required anti-affinity.
    pub repels: Vec<TermId>,
    /// Where its pods are.
    nodes: Counts<NodeId>,
}

#[derive(Default)]
pub struct Tally {
    domains: HashMap<Text, Domain>,
    /// Of a spread: how many domains hold each number of pods.
    levels: Counts<i32>,
    /// Of a spread: how many domains have a node that it is measured over.
    pub breadth: u32,
    /// The matching pods in all domains.
    pub total: i32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Domain {
    /// The pods that the term matches.
    pub pods: i32,
    /// The pods that have the term as anti-affinity.
    pub repellers: i32,
    nodes: i32,
}

impl Tally {
    pub fn domain(&self, value: &str) -> Domain {
        self.domains.get(value).copied().unwrap_or_default()
    }

    /// Of a spread: the pods in the emptiest domain.
    pub fn fewest(&self) -> i32 {
        self.levels.least().copied().unwrap_or(0)
    }

    fn add(&mut self, term: &Term, node: &Node, more: Domain) {
        let Some(facts) = &node.facts else { return };
        work::spend(4);
        let is_measured = term.nodes.as_ref().is_none_or(|nodes| nodes.contains(&node.name, facts));
        let Some(value) = facts.labels.get(&term.key).filter(|_| is_measured) else { return };
        let domain = self.domains.entry(value.clone()).or_default();
        if domain.nodes > 0 {
            self.levels.add(domain.pods, -1);
            self.breadth -= 1;
        }
        domain.pods += more.pods;
        domain.repellers += more.repellers;
        domain.nodes += more.nodes;
        self.total += more.pods;
        if domain.nodes > 0 {
            self.levels.add(domain.pods, 1);
            self.breadth += 1;
        }
        if *domain == Domain::default() {
            self.domains.remove(value);
        }
    }
}

fn matches(term: &Term, footprint: &Footprint, namespace_labels: &HashMap<Text, Labels>) -> bool {
    let none = Labels::default();
    let selects_namespaces = term.pods.iter().any(|it| it.namespace_selector.is_some());
    let labels =
        selects_namespaces.then(|| namespace_labels.get(&footprint.namespace)).flatten().unwrap_or(&none);
    term.pods.iter().all(|pods| pods.contains(&footprint.labels, &footprint.namespace, labels))
        && !(footprint.terminating && term.nodes.is_some())
}

fn count_where_placed(tally: &mut Tally, term: &Term, shape: &Shape, nodes: &Table<NodeId, Node>, sign: i32) {
    for (node, pods) in shape.nodes.iter() {
        tally.add(term, &nodes[*node], Domain { pods: sign * pods.cast_signed(), ..Domain::default() });
    }
}

/// The shapes that a term could match.
fn candidates<'a>(index: &'a BTreeMap<Text, BTreeSet<ShapeId>>, term: &'a Term) -> BTreeSet<ShapeId> {
    match term.pods.iter().find(|it| it.namespace_selector.is_none()) {
        Some(pods) => pods.namespaces.iter().filter_map(|it| index.get(it)).flatten().copied().collect(),
        None => index.values().flatten().copied().collect(),
    }
}

sizes!(Topology: shapes, terms, shapes_by_namespace, namespace_labels);

impl Topology {
    pub fn acquire_shape(&mut self, footprint: Footprint, nodes: &Table<NodeId, Node>) -> ShapeId {
        work::spend(footprint.labels.count() + footprint.claims.len());
        if let Some(id) = self.shapes.reuse(&footprint) {
            return id;
        }
        let repels = footprint.anti_affinity.iter().map(|term| self.acquire_term(term, nodes)).collect();
        let matching =
            self.terms.iter().filter(|(_, term)| matches(&term.key, &footprint, &self.namespace_labels));
        let shape =
            Shape { matched_by: matching.map(|(id, _)| id).collect(), repels, nodes: Counts::default() };
        let in_namespace = self.shapes_by_namespace.entry(footprint.namespace.clone()).or_default();
        let id = self.shapes.insert(footprint, shape);
        in_namespace.insert(id);
        id
    }

    pub fn release_shape(&mut self, id: ShapeId) {
        let Some(shape) = self.shapes.release(id) else { return };
        if let Some(others) = self.shapes_by_namespace.get_mut(&shape.key.namespace) {
            others.remove(&id);
            if others.is_empty() {
                self.shapes_by_namespace.remove(&shape.key.namespace);
            }
        }
        for term in shape.value.repels {
            self.release_term(term);
        }
    }

    pub fn acquire_term(&mut self, term: &Term, nodes: &Table<NodeId, Node>) -> TermId {
        work::spend(term.size().values);
        if let Some(id) = self.terms.reuse(term) {
            return id;
        }
        let id = self.terms.insert(term.clone(), Tally::default());
        let tally = &mut self.terms[id].value;
        if term.nodes.is_some() {
            for node in nodes.values() {
                tally.add(term, node, Domain { nodes: 1, ..Domain::default() });
            }
        }
        for shape in candidates(&self.shapes_by_namespace, term) {
            let shape = &mut self.shapes[shape];
            if matches(term, &shape.key, &self.namespace_labels) {
                shape.value.matched_by.push(id);
                count_where_placed(tally, term, &shape.value, nodes, 1);
            }
        }
        id
    }

    pub fn release_term(&mut self, id: TermId) {
        let Some(term) = self.terms.release(id) else { return };
        for shape in candidates(&self.shapes_by_namespace, &term.key) {
            self.shapes[shape].value.matched_by.retain(|it| *it != id);
        }
    }

    /// Counts a pod in, or with a `sign` of -1 out.
    pub fn count_pod(&mut self, shape: ShapeId, id: NodeId, node: &Node, sign: i32) {
        let shape = &mut self.shapes[shape].value;
        shape.nodes.add(id, sign);
        let matched = shape.matched_by.iter().map(|term| (term, Domain { pods: sign, ..Domain::default() }));
        let repelled =
            shape.repels.iter().map(|term| (term, Domain { repellers: sign, ..Domain::default() }));
        for (term, more) in matched.chain(repelled) {
            let term = &mut self.terms[*term];
            term.value.add(&term.key, node, more);
        }
    }

    /// Counts a node and all its pods in or out.
    pub fn count_node(&mut self, id: NodeId, node: &Node, sign: i32) {
        for (_, term) in self.terms.iter_mut().filter(|(_, term)| term.key.nodes.is_some()) {
            term.value.add(&term.key, node, Domain { nodes: sign, ..Domain::default() });
        }
        for resident in &node.residents {
            self.count_pod(resident.shape, id, node, sign);
        }
    }

    /// Returns whether that changed what any term matches.
    pub fn label_namespace(
        &mut self,
        name: &Text,
        labels: Option<&Labels>,
        nodes: &Table<NodeId, Node>,
    ) -> bool {
        match labels {
            Some(labels) => self.namespace_labels.insert(name.clone(), labels.clone()),
            None => self.namespace_labels.remove(name),
        };
        let mut changed = false;
        for (id, term) in self.terms.iter_mut() {
            if term.key.pods.iter().all(|it| it.namespace_selector.is_none()) {
                continue;
            }
            for shape in self.shapes_by_namespace.get(name).into_iter().flatten() {
                let shape = &mut self.shapes[*shape];
                let now = matches(&term.key, &shape.key, &self.namespace_labels);
                if now != shape.value.matched_by.contains(&id) {
                    shape.value.matched_by.retain(|it| *it != id);
                    shape.value.matched_by.extend(now.then_some(id));
                    let sign = if now { 1 } else { -1 };
                    count_where_placed(&mut term.value, &term.key, &shape.value, nodes, sign);
                    changed = true;
                }
            }
        }
        changed
    }
}
