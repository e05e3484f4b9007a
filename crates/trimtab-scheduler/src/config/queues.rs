//! A queue file that has been checked. Inherited properties are not filled in here.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use derive_more::Deref;

use super::pattern::Pattern;
use crate::{
    amounts::{Bounds, Resource},
    text_set::TextSet,
    work,
};

/// The most levels of queues, counting `root`.
pub const MAX_DEPTH: usize = 32;
/// In a limit, stands for each user, or for all groups together, that no other names.
pub const ANYONE: &str = "*";

#[derive(Clone, Debug)]
pub struct Partition {
    pub node_order: NodeOrder,
    /// What counts towards a node's utilisation. Each is finite and not negative.
    pub weights: Vec<(Resource, f64)>,
    pub preemption: bool,
    pub quota_preemption: bool,
    /// Never empty.
    pub rules: Vec<Rule>,
    /// Its limits include those of the partition.
    pub root: QueueConfig,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeOrder {
    /// Nodes with GPUs come last and are packed, and the others are as under `Fair`.
    #[default]
    Unstated,
    Fair,
    BinPacking,
}

#[derive(Clone, Debug, Default)]
pub struct QueueConfig {
    /// In lower case.
    pub name: String,
    /// True of `root`, and of any queue with children.
    pub is_parent: bool,
    pub submit_acl: Acl,
    pub admin_acl: Acl,
    pub terms: Terms,
    pub limits: Arc<Limits>,
    pub template: Option<Terms>,
    pub children: Vec<QueueConfig>,
}

/// What a queue has for itself, and a template has for the dynamic leaves below.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub max_applications: Option<u64>,
    pub guaranteed: Bounds,
    pub max: Bounds,
    pub properties: Properties,
}

/// `None` is what the queue does not set.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    pub application_order: Option<ApplicationOrder>,
    pub priority_first: Option<bool>,
    pub priority_fence: bool,
    pub priority_offset: i32,
    pub preemption: PreemptionPolicy,
    pub preemption_delay: Option<Duration>,
    /// Whether a pod may preempt those of lower priority in its own queue.
    pub priority_preempts: Option<bool>,
    pub quota_preemption_delay: Option<Duration>,
    /// Every property as it was written.
    pub written: Arc<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ApplicationOrder {
    #[default]
    Fifo,
    Fair,
    /// By past and present use: of each child queue, and in a leaf of each application's user.
    Usage,
}

impl ApplicationOrder {
    pub const NAMES: [(&str, Self); 4] =
        [("fifo", Self::Fifo), ("fair", Self::Fair), ("usage", Self::Usage), ("stateaware", Self::Fifo)];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|(_, order)| order)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreemptionPolicy {
    #[default]
    Default,
    Fence,
    Disabled,
}

/// The user and groups that an application runs as.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub user: String,
    pub groups: Vec<String>,
}

/// The default admits nobody.
#[derive(Clone, Debug, Default)]
pub struct Acl {
    pub everyone: bool,
    pub users: TextSet,
    pub groups: TextSet,
}

impl Acl {
    pub fn admits(&self, who: &Identity) -> bool {
        self.everyone
            || self.users.contains(&who.user)
            || (!self.groups.is_empty() && who.groups.iter().any(|it| self.groups.contains(it)))
    }
}

/// `users` and `groups` may hold `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limit {
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub max_applications: Option<u64>,
    pub max: Bounds,
}

/// One queue's limits, in the order of the file. No user or group is in two of them.
#[derive(Debug, Default, Deref)]
pub struct Limits {
    #[deref]
    all: Vec<Limit>,
    /// For each name: which limit lists it, and where in its list.
    users: BTreeMap<String, (usize, usize)>,
    groups: BTreeMap<String, (usize, usize)>,
}

impl From<Vec<Limit>> for Limits {
    fn from(all: Vec<Limit>) -> Self {
        let index = |names: fn(&Limit) -> &Vec<String>| {
            let mut index = BTreeMap::new();
            for (limit, list) in all.iter().map(names).enumerate() {
                index.extend(list.iter().enumerate().map(|(at, name)| (name.clone(), (limit, at))));
            }
            index
        };
        Self { users: index(|it| &it.users), groups: index(|it| &it.groups), all }
    }
}

impl Limits {
    pub fn of_user(&self, user: &str) -> Option<&Limit> {
        work::search(self.users.len());
        self.users.get(user).or_else(|| self.users.get(ANYONE)).map(|(limit, _)| &self.all[*limit])
    }

    pub fn of_group(&self, group: &str) -> Option<&Limit> {
        work::search(self.groups.len());
        self.groups.get(group).map(|(limit, _)| &self.all[*limit])
    }

    /// Of these groups, the one that the file names first.
    pub fn first_named<'a>(&self, groups: &'a [String]) -> Option<&'a str> {
        let groups = if self.groups.is_empty() { &[] } else { groups };
        work::spend(groups.len());
        let listed = groups.iter().filter(|it| *it != ANYONE);
        listed.filter_map(|it| Some((self.groups.get(it)?, it.as_str()))).min().map(|(_, group)| group)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub source: Source,
    pub create: bool,
    pub parent: Option<Box<Rule>>,
    pub filter: Filter,
}

/// Where a rule takes a queue's name from. Values are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Provided,
    User,
    Fixed(String),
    Tag(String),
}

/// The default lets a rule apply to everyone.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub deny: bool,
    pub users: Names,
    pub groups: Names,
}

#[derive(Clone, Debug, Default)]
pub enum Names {
    #[default]
    None,
    Listed(TextSet),
    Matching(Pattern),
}

impl Names {
    fn include(&self, name: &str) -> bool {
        match self {
            Self::None => false,
            Self::Listed(names) => names.contains(name),
            Self::Matching(pattern) => {
                work::spend(1 + name.len() / 8);
                pattern.is_match(name)
            }
        }
    }
}

impl Filter {
    pub(super) fn names_somebody(&self) -> bool {
        !matches!((&self.users, &self.groups), (Names::None, Names::None))
    }

    /// A filter that lists nobody matches everyone.
    pub fn lets_through(&self, who: &Identity) -> bool {
        let matches = !self.names_somebody()
            || self.users.include(&who.user)
            || who.groups.iter().any(|group| self.groups.include(group));
        matches != self.deny
    }
}

/// Whether one part of a queue's path is well formed.
pub fn is_queue_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_:#/@-".contains(&it))
}

/// Anybody may submit, and each namespace gets a queue.
impl Default for Partition {
    fn default() -> Self {
        Self {
            node_order: NodeOrder::Unstated,
            weights: vec![(Resource::Cpu, 1.0), (Resource::Memory, 1.0)],
            preemption: true,
            quota_preemption: false,
            rules: vec![Rule { source: Source::Tag("namespace".into()), create: true, ..Rule::default() }],
            root: QueueConfig {
                name: "root".into(),
                is_parent: true,
                submit_acl: Acl { everyone: true, ..Acl::default() },
                ..QueueConfig::default()
            },
        }
    }
}
