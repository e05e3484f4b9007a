//! Checks one queue's limits on users and groups: among themselves, and against the queue and its ancestors.

use std::collections::{BTreeMap, BTreeSet};

use serde_saphyr::Spanned;

use super::{
    ANYONE, Limit, Problem, Terms,
    tree::{bounds, count, refuse_above},
    written::{self, Text},
};

use crate::amounts::Bounds;

const KINDS: [&str; 2] = ["user", "group"];

/// The limits of a queue and its ancestors, by whom they are for.
pub(super) struct Allowances<'a> {
    path: &'a str,
    /// By kind and name.
    limits: BTreeMap<(&'a str, &'a str), &'a Limit>,
    parent: Option<&'a Allowances<'a>>,
}

impl<'a> Allowances<'a> {
    pub fn new(path: &'a str, limits: &'a [Limit], parent: Option<&'a Self>) -> Self {
        let entries = |limit: &'a Limit| {
            let lists = KINDS.into_iter().zip([&limit.users, &limit.groups]);
            lists.flat_map(move |(kind, names)| names.iter().map(move |name| ((kind, name.as_str()), limit)))
        };
        Self { path, limits: limits.iter().flat_map(entries).collect(), parent }
    }

    /// The limit on this user or group in this queue. A user who is not named has the wildcard's allowance.
    fn of(&self, kind: &'a str, name: &'a str) -> Option<&'a Limit> {
        let wildcard = || self.limits.get(&(kind, ANYONE)).filter(|_| kind == "user");
        self.limits.get(&(kind, name)).or_else(wildcard).copied()
    }
}

/// `lists` are the partition's limits, for the root, and the queue's own. The same list twice counts once.
pub(super) fn check(
    path: &str,
    lists: [&[Spanned<written::Limit>]; 2],
    terms: &Terms,
    above: Option<&Allowances<'_>>,
    warnings: &mut Vec<Problem>,
) -> Result<Vec<Limit>, Problem> {
    let owner = format!("a limit of queue {path}");
    let [first, second] =
        lists.map(|list| list.iter().map(|it| read(&owner, it, warnings)).collect::<Result<Vec<_>, _>>());
    let (mut limits, second) = (first?, second?);
    if limits != second {
        limits.extend(second);
    }
    let mut seen = [BTreeSet::new(), BTreeSet::new()];
    for (limit, at) in limits.iter().zip(lists.into_iter().flatten()) {
        within(&owner, limit, at, terms.max_applications, &terms.max, "the queue's own")?;
        for ((kind, names), seen) in KINDS.into_iter().zip([&at.value.users, &at.value.groups]).zip(&mut seen)
        {
            for name in names.iter() {
                check_order(path, kind, name, seen)?;
                for ancestor in std::iter::successors(above, |it| it.parent) {
                    if let Some(theirs) = ancestor.of(kind, &name.value) {
                        let whose = format!("what {} allows {kind} {}, which is", ancestor.path, name.value);
                        within(&owner, limit, at, theirs.max_applications, &theirs.max, &whose)?;
                    }
                }
            }
        }
    }
    Ok(limits)
}

fn read(owner: &str, at: &Spanned<written::Limit>, warnings: &mut Vec<Problem>) -> Result<Limit, Problem> {
    let names = |list: &[Text]| list.iter().map(|name| name.value.clone()).collect();
    let limit = Limit {
        users: names(&at.value.users),
        groups: names(&at.value.groups),
        max_applications: count(owner, at.value.maxapplications.as_ref())?,
        max: bounds(owner, &at.value.maxresources, warnings)?,
    };
    if limit.users.is_empty() && limit.groups.is_empty() {
        Err(Problem::at(at, format!("{owner} names no users and no groups")))
    } else if limit.max_applications.is_none() && limit.max.0.is_empty() {
        Err(Problem::at(at, format!("{owner} is empty: it needs maxapplications or maxresources")))
    } else {
        Ok(limit)
    }
}

fn check_order<'a>(
    path: &str,
    kind: &str,
    at: &'a Text,
    seen: &mut BTreeSet<&'a str>,
) -> Result<(), Problem> {
    let name = at.value.as_str();
    let cause = if name.trim().is_empty() {
        format!("list a {kind} without a name")
    } else if seen.contains(name) {
        format!("list {kind} {name} twice")
    } else if seen.contains(ANYONE) {
        format!("list {kind} {name} after the wildcard, which must come last")
    } else if name == ANYONE && kind == "group" && seen.is_empty() {
        "have a group wildcard with no named group before it; use the queue's own max instead".into()
    } else {
        seen.insert(name);
        return Ok(());
    };
    Err(Problem::at(at, format!("the limits of queue {path} {cause}")))
}

fn within(
    owner: &str,
    limit: &Limit,
    at: &Spanned<written::Limit>,
    max_applications: Option<u64>,
    max: &Bounds,
    whose: &str,
) -> Result<(), Problem> {
    let cause = |more: String, most: String| format!("{owner} allows {more}, more than {whose} {most}");
    match (limit.max_applications, max_applications, &at.value.maxapplications) {
        (Some(own), Some(most), Some(text)) if own > most => {
            Err(Problem::at(text, cause(format!("{own} applications"), most.to_string())))
        }
        _ => refuse_above(&at.value.maxresources, &limit.max, max, cause),
    }
}
