//! Running counts of pods in topology domains, for each affinity term and spread that some pod has.
//!
//! Pods with one footprint share a *shape*. Which terms match a shape is settled when either appears, so placing
//! or removing a pod only adds to the counts that concern it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::{Counts, FrameId, Interner, Node, NodeId, ShapeId, Table, TermId};
use crate::{
    facts::{Footprint, Labels, NodeSet, Term, Text},
    work,
};

#[derive(Clone, Default)]
pub struct Topology {
    pub shapes: Interner<ShapeId, Footprint, Shape>,
    pub terms: Interner<TermId, Term, Tally>,
    /// For a spread's topology key and the nodes that it is measured over: how many of those each domain has. The
    /// spreads of many workloads share one.
    frames: Interner<FrameId, (Text, NodeSet), HashMap<Text, i32>>,
    shapes_by_namespace: BTreeMap<Text, BTreeSet<ShapeId>>,
    namespace_labels: HashMap<Text, Labels>,
    /// The keys of the pod labels that some term selects by.
    pub selected_keys: Counts<Text>,
    /// Those that no term selected by before, until the waiting pods that have them get new classes.
    pub new_keys: BTreeSet<Text>,
}

#[derive(Clone, Default)]
pub struct Shape {
    /// The terms that count it.
    pub matched_by: Vec<TermId>,
    /// Its own required anti-affinity.
    pub repels: Vec<TermId>,
    /// Where its pods are.
    nodes: Counts<NodeId>,
}

#[derive(Clone, Default)]
pub struct Tally {
    domains: HashMap<Text, Domain>,
    /// Of a spread: how many domains hold each number of pods above zero, and how many those are in all.
    levels: Counts<i32>,
    occupied: usize,
    frame: Option<FrameId>,
    /// The matching pods in all domains.
    pub total: i32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Domain {
    /// The pods that the term matches.
    pub pods: i32,
    /// The pods that have the term as anti-affinity.
    pub repellers: i32,
}

impl Tally {
    pub fn domain(&self, value: &str) -> Domain {
        self.domains.get(value).copied().unwrap_or_default()
    }

    fn add(&mut self, term: &Term, node: &Node, more: Domain) {
        let Some(value) = domain_of(node, &term.key, term.nodes.as_ref()) else { return };
        let domain = self.domains.entry(value.clone()).or_default();
        let before = domain.pods;
        domain.pods += more.pods;
        domain.repellers += more.repellers;
        self.total += more.pods;
        if self.frame.is_some() {
            self.levels.add(before, -i32::from(before > 0));
            self.levels.add(domain.pods, i32::from(domain.pods > 0));
            self.occupied = self.occupied + usize::from(domain.pods > 0) - usize::from(before > 0);
        }
        if *domain == Domain::default() {
            self.domains.remove(value);
        }
    }
}

/// `None` if the node lacks the label, or is not among those that are `measured`.
fn domain_of<'a>(node: &'a Node, key: &str, measured: Option<&NodeSet>) -> Option<&'a Text> {
    let facts = node.facts.as_ref()?;
    work::spend(4);
    facts.labels.get(key).filter(|_| measured.is_none_or(|it| it.contains(&node.name, facts)))
}

fn count_in_frame(frame: &mut HashMap<Text, i32>, (key, measured): &(Text, NodeSet), node: &Node, sign: i32) {
    if let Some(value) = domain_of(node, key, Some(measured)) {
        let nodes = frame.entry(value.clone()).or_default();
        *nodes += sign;
        if *nodes == 0 {
            frame.remove(value);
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

sizes!(Topology: shapes, terms, frames, selected_keys, shapes_by_namespace, namespace_labels);

impl Topology {
    /// Of a spread: how many domains have a node that it is measured over, and the pods in the emptiest.
    pub fn breadth_and_fewest(&self, term: TermId) -> (usize, i32) {
        let tally = &self.terms[term].value;
        let breadth = tally.frame.map_or(0, |it| self.frames[it].value.len());
        (breadth, tally.levels.least().copied().filter(|_| tally.occupied == breadth).unwrap_or(0))
    }

    fn acquire_frame(&mut self, key: (Text, NodeSet), nodes: &Table<NodeId, Node>) -> FrameId {
        self.frames.reuse(&key).unwrap_or_else(|| {
            let mut frame = HashMap::default();
            nodes.values().for_each(|node| count_in_frame(&mut frame, &key, node, 1));
            self.frames.insert(key, frame)
        })
    }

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
        for key in term.label_keys() {
            self.new_keys.extend((!self.selected_keys.contains(key)).then(|| key.clone()));
            self.selected_keys.add(key.clone(), 1);
        }
        let frame =
            term.nodes.clone().map(|measured| self.acquire_frame((term.key.clone(), measured), nodes));
        let id = self.terms.insert(term.clone(), Tally { frame, ..Tally::default() });
        let tally = &mut self.terms[id].value;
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
        term.key.label_keys().for_each(|key| self.selected_keys.add(key.clone(), -1));
        term.value.frame.map(|frame| self.frames.release(frame));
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
        for (_, frame) in self.frames.iter_mut() {
            count_in_frame(&mut frame.value, &frame.key, node, sign);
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
