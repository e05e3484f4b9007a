//! Checks one queue's limits on users and groups: among themselves, and against the queue and its ancestors.

use std::collections::{BTreeMap, BTreeSet};

use serde_saphyr::Spanned;

use super::{
    ANYONE, Limit, Problem, Terms, names,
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

    /// The limits that name this user or group, here and above, each with its queue's path.
    fn naming(&self, kind: &str, name: &str) -> Vec<(&'a str, &'a Limit)> {
        let queues = std::iter::successors(Some(self), |it| it.parent);
        queues.filter_map(|it| Some((it.path, *it.limits.get(&(kind, name))?))).collect()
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
        if let Some(own) = lists[1].first().filter(|_| !limits.is_empty()) {
            let cause = "the limits of root differ from those of the partition; keep them in one place";
            warnings.push(Problem::at(own, cause).tolerated());
        }
        limits.extend(second);
    }
    let mut seen = [BTreeSet::new(), BTreeSet::new()];
    for (limit, at) in limits.iter().zip(lists.into_iter().flatten()) {
        within(&owner, limit, at, terms.max_applications, &terms.max, "the queue's own")?;
        for ((kind, names), seen) in KINDS.into_iter().zip([&at.value.users, &at.value.groups]).zip(&mut seen)
        {
            for name in names.iter() {
                check_order(path, kind, name, seen)?;
                warnings.extend(names::mistake(kind, name).filter(|_| name.value != ANYONE));
                if let Some(above) = above {
                    check_against(above, (kind, &name.value), &owner, limit, at, warnings)?;
                }
            }
        }
    }
    Ok(limits)
}

/// A user or group that no ancestor names is held to the ancestors' wildcards.
fn check_against(
    above: &Allowances<'_>,
    (kind, name): (&str, &str),
    owner: &str,
    limit: &Limit,
    at: &Spanned<written::Limit>,
    warnings: &mut Vec<Problem>,
) -> Result<(), Problem> {
    let named = above.naming(kind, name);
    let is_in_pool = kind == "group" && named.is_empty();
    for (path, theirs) in if named.is_empty() { above.naming(kind, ANYONE) } else { named } {
        let whose = format!("what {path} allows {kind} {name}, which is");
        let found = match (
            within(owner, limit, at, theirs.max_applications, &theirs.max, &whose),
            theirs.max_applications,
        ) {
            (Err(problem), _) if is_in_pool => problem,
            (Err(problem), _) => return Err(problem),
            (Ok(()), Some(most)) if limit.max_applications.is_none() => {
                Problem::at(at, format!("{owner} needs a maxapplications of at most {whose} {most}"))
            }
            (Ok(()), _) => continue,
        };
        // One for each limit is enough, however many names it has.
        if warnings.last().is_none_or(|it| !it.is_tolerated || it.line != found.line) {
            warnings.push(found.tolerated());
        }
    }
    Ok(())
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
        if !limit.max.0.is_empty() && limit.max.0.values().all(|it| *it == 0) {
            let cause =
                format!("{owner} has only zeros in maxresources; list a resource above 0 too, such as pods");
            warnings.push(Problem::at(at, cause).tolerated());
        }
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
