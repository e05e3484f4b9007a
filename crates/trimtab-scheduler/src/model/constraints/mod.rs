//! The rules that decide whether a pod may run on a node. Each is a module with one [`Constraint`].

mod affinity;
mod by_node;
mod devices;
mod disks;
mod features;
mod filter;
mod loans;
mod node_selection;
mod nominations;
mod ports;
mod reservations;
mod resources;
mod spread;
mod volumes;

use std::fmt;

use self::by_node::ByNode;
pub use self::{
    devices::Claim,
    filter::Filter,
    nominations::Nominee,
    reservations::{Contender, Holder, Reservation, Right},
    volumes::{Readiness, StorageInput},
};
use super::{
    cluster::{Class, Cluster, Domain, Node, NodeSet, Shape},
    ids::{ClassId, GangId, NodeId, PodId, QueueId, ShapeId, TermId},
};
use crate::{
    action::PreBindStep,
    amounts::{Amount, Amounts, Resource},
    facts::{Demands, Footprint, NodeFacts, PodClaim, Text},
    time::Time,
    wait_reason::WaitReason,
    work,
};

/// Defines [`Constraints`], which calls each constraint in turn.
macro_rules! constraints {
    ($($name:ident: $type:ident,)*) => {
        /// Every constraint, with whatever state it keeps.
        #[derive(Clone, Default)]
        pub struct Constraints {
            $(pub $name: $name::$type,)*
        }

        struct Prepared<'a> {
            $($name: <$name::$type as Constraint>::Prepared<'a>,)*
        }

        /// The first cause for which a node does not take a pod.
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        enum Misfit {
            $($type(<$name::$type as Constraint>::Misfit),)*
        }

        impl Misfit {
            /// The constraint's name, and the cause in words.
            fn describe(&self) -> (&'static str, String) {
                match self {
                    $(Self::$type(misfit) => (stringify!($name), misfit.to_string()),)*
                }
            }
        }

        impl Constraints {
            fn prepare<'a>(&'a self, pod: &Subject<'a>) -> Result<Prepared<'a>, WaitReason> {
                Ok(Prepared { $($name: self.$name.prepare(pod)?,)* })
            }

            #[inline]
            fn check(
                &self,
                pod: &Subject<'_>,
                prepared: &Prepared<'_>,
                node: &Target<'_>,
                skipped: &[Scope],
            ) -> Result<(), Misfit> {
                $(if !skipped.contains(&$name::$type::SCOPE) {
                    self.$name.check(pod, &prepared.$name, node).map_err(Misfit::$type)?;
                })*
                Ok(())
            }

            fn pre_bind(&self, prepared: &Prepared<'_>, node: &Target<'_>, pod: &Placing<'_>) -> Option<Vec<PreBindStep>> {
                let mut steps = Vec::new();
                $(steps.extend(self.$name.pre_bind(&prepared.$name, node, pod)?);)*
                Some(steps)
            }

            pub fn reserve(&mut self, what: Reserved<'_>) {
                $(self.$name.reserve(what);)*
            }

            pub fn release(&mut self, what: Reserved<'_>) {
                $(self.$name.release(what);)*
            }
        }
    };
}

// They are checked in this order, and a node is reported under the first that it fails.
constraints! {
    node_selection: NodeSelection,
    features: Features,
    resources: Resources,
    reservations: Reservations,
    loans: Loans,
    nominations: Nominations,
    ports: Ports,
    disks: Disks,
    affinity: Affinity,
    spread: Spread,
    volumes: Volumes,
    devices: Devices,
}

trait Constraint: Default {
    const SCOPE: Scope;
    /// What is looked up once for a pod, and then used for every node.
    type Prepared<'a>: Default;
    /// It displays as the rest of a phrase that begins with a number of nodes: `short of cpu`.
    type Misfit: Ord + fmt::Display;

    /// Fails if the pod can run on no node at all.
    fn prepare<'a>(&'a self, _pod: &Subject<'a>) -> Result<Self::Prepared<'a>, WaitReason> {
        Ok(Self::Prepared::default())
    }

    fn check(
        &self,
        pod: &Subject<'_>,
        prepared: &Self::Prepared<'_>,
        node: &Target<'_>,
    ) -> Result<(), Self::Misfit>;

    /// The writes that must come before the pod is bound to a node that it fits. `None` if they cannot be found.
    fn pre_bind(
        &self,
        _prepared: &Self::Prepared<'_>,
        _node: &Target<'_>,
        _pod: &Placing<'_>,
    ) -> Option<Vec<PreBindStep>> {
        Some(Vec::new())
    }

    /// Counts something as taken, until it is released.
    fn reserve(&mut self, _what: Reserved<'_>) {}

    fn release(&mut self, _what: Reserved<'_>) {}
}

/// What a constraint depends on, which decides when it can be skipped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    /// The node, and what it can reach. These are always checked.
    Node,
    /// The node's free resources. These are skipped for a pod whose room is certain.
    Room,
    /// The pods nearby. These are not checked twice, since pods that were placed later took this one into account.
    Neighbors,
}

#[derive(Clone, Copy)]
pub enum Reserved<'a> {
    /// A pod that counts on a node.
    Pod(&'a Footprint),
    /// Writes that are decided, and that no watch shows yet.
    Steps(&'a [PreBindStep]),
}

/// The class of pod that needs a node.
struct Subject<'a> {
    cluster: &'a Cluster,
    class: &'a Class,
    demands: &'a Demands,
    footprint: &'a Footprint,
    shape: &'a Shape,
    /// That of the footprint, unless it is lowered for a loan.
    request: &'a Amounts,
    /// How many CPUs it would borrow, and until when.
    loan: Option<(i64, Time)>,
    contender: Contender,
}

/// The node that is being checked.
struct Target<'a> {
    id: NodeId,
    node: &'a Node,
    facts: &'a NodeFacts,
    used: &'a Amounts,
    /// Whether the checks of [`Scope::Room`] are skipped.
    ignores_room: bool,
    /// Set if the pod must do without the devices that the reservations against it could use.
    avoided: Option<(&'a reservations::Reservations, Contender)>,
}

/// One pod of the class, which is getting a node.
pub struct Placing<'a> {
    pub uid: &'a Text,
    pub claims: &'a [PodClaim],
    pub footprint: &'a Footprint,
    pub now: Time,
    /// The free thousandths of the GPU on which a fraction wastes least.
    pub level: Option<Amount>,
}

impl<'a> Subject<'a> {
    /// A resource of which the node has too little for the pod, once all of `taken` is subtracted.
    fn shortage(&self, node: &Target<'_>, taken: &[&Amounts]) -> Option<&'a Resource> {
        let is_short = |&(resource, amount): &(&Resource, _)| {
            taken.iter().fold(amount, |sum, it| sum + it.get(resource)) > node.facts.allocatable.get(resource)
        };
        self.request.iter().find(is_short).map(|(resource, _)| resource)
    }

    fn neighbors(&self, node: &Target<'a>) -> impl Iterator<Item = &'a Footprint> {
        let cluster = self.cluster;
        node.node.residents.iter().inspect(|_| work::spend(1)).map(|it| &**cluster.footprint(it.shape))
    }

    /// What a term counts in the node's domain. `None` if the node lacks the term's topology key.
    fn domain(&self, term: TermId, node: &NodeFacts) -> Option<Domain> {
        Some(self.cluster.tally(term).domain(node.labels.get(self.cluster.topology_key(term))?))
    }
}
