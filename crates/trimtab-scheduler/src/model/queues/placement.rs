//! The placement rules: from who submits what, to a queue.

use trimtab::util::cut;

use super::{MAX_QUEUES, Origin, QueueId, Queues, RECOVERY, ROOT};
use crate::{
    config::{Filter, Identity, MAX_DEPTH, Rule, Source, is_queue_name},
    facts::Text,
    work,
};

/// How many of the queues that were tried a rejection names.
const MAX_CAUSES: usize = 4;
/// The longest path of a queue: names of 64 bytes, with their dots.
const MAX_PATH: usize = MAX_DEPTH * 65;

/// All that the rules can see of an application.
#[derive(Clone, Default)]
pub struct Submitter {
    pub identity: Identity,
    pub namespace: Text,
    pub requested: Option<Text>,
    pub parent_queue: Option<Text>,
}

impl Queues {
    /// The queue that the rule `provided` gives a pod that asks for `requested`, for callers that cannot read the rules.
    pub fn provided(requested: &str) -> Option<String> {
        let rule = Rule { source: Source::Provided, create: true, parent: None, filter: Filter::default() };
        let who = Submitter { requested: Some(requested.into()), ..Submitter::default() };
        Self::default().apply_rule(&rule, &who).ok()?
    }

    /// The queue for an application, which is made if need be, or why there is none.
    pub fn place(&mut self, who: &Submitter) -> Result<QueueId, String> {
        if self.is_tenant(&who.namespace) {
            return self.place_tenant(&who.namespace);
        }
        let fallback = self.find("root.default").map(|_| Ok("root.default".to_owned()));
        let mut causes = Vec::new();
        let yielded =
            self.rules.iter().filter_map(|rule| self.apply_rule(rule, who).transpose()).chain(fallback);
        let mut tried =
            yielded.map(|path| path.and_then(|path| self.check_usable(&path, &who.identity).map(|()| path)));
        let Some(path) = tried.find_map(|it| it.map_err(|cause| causes.push(cause)).ok()) else {
            causes.dedup();
            causes.truncate(MAX_CAUSES);
            let cause =
                if causes.is_empty() { "no placement rule applies to it".into() } else { causes.join("; ") };
            return Err(format!("no queue takes the application of user {}: {cause}", who.identity.user));
        };
        drop(tried);
        let (mut id, rest) = self.walk(&path);
        for (at, name) in rest.iter().enumerate() {
            id = self.child(id, name, Origin::Dynamic);
            self.all[id].is_parent = at + 1 < rest.len();
            self.inherit(id);
        }
        Ok(id)
    }

    pub fn recovery(&mut self) -> QueueId {
        let id = self.child(ROOT, RECOVERY, Origin::Recovery);
        self.inherit(id);
        id
    }

    /// The queue with this full path, in lower case.
    pub fn find(&self, path: &str) -> Option<QueueId> {
        let mut names = path.split('.');
        names.next().filter(|it| *it == "root")?;
        names.try_fold(ROOT, |id, name| self.all[id].children.get(name).copied())
    }

    /// The deepest queue on a path that exists, and the names below it.
    fn walk<'p>(&self, path: &'p str) -> (QueueId, Vec<&'p str>) {
        let (mut id, mut names) = (ROOT, path.split('.').skip(1).peekable());
        while let Some(child) = names.peek().and_then(|name| self.all[id].children.get(*name)) {
            id = *child;
            names.next();
        }
        (id, names.collect())
    }

    /// The path that a rule gives, if it applies.
    fn apply_rule(&self, rule: &Rule, who: &Submitter) -> Result<Option<String>, String> {
        let value = match &rule.source {
            Source::Provided => who.requested.as_deref(),
            Source::User => Some(&*who.identity.user),
            Source::Fixed(value) => Some(&**value),
            Source::Tag(tag) if tag == "namespace" => Some(&*who.namespace),
            Source::Tag(tag) => who.parent_queue.as_deref().filter(|_| tag == "namespace.parentqueue"),
        };
        let Some(value) = value.filter(|_| rule.filter.lets_through(&who.identity)) else { return Ok(None) };
        // What is longer is no queue's name either, and each rule would copy it.
        let value = cut(value, MAX_PATH + 1);
        work::spend(10 + value.len() / 8);
        let (value, is_fixed) = (value.to_ascii_lowercase(), matches!(rule.source, Source::Fixed(_)));
        let path =
            if (value.starts_with("root.") && rule.source != Source::User) || (is_fixed && value == "root") {
                value
            } else {
                let parent = rule
                    .parent
                    .as_ref()
                    .map_or(Ok(Some("root".into())), |parent| self.apply_rule(parent, who))?;
                let Some(parent) = parent else { return Ok(None) };
                format!("{parent}.{}", if is_fixed { value } else { value.replace('.', "_dot_") })
            };
        if path.split('.').count() > MAX_DEPTH
            || !path.split('.').all(|name| is_queue_name(name) && name != RECOVERY)
        {
            return Err(format!("{:?} is not a valid queue name", cut(&path, 200)));
        }
        if !rule.create && self.find(&path).is_none() {
            return Err(format!("queue {path} does not exist"));
        }
        Ok(Some(path))
    }

    fn check_usable(&self, path: &str, who: &Identity) -> Result<(), String> {
        let (id, missing) = self.walk(path);
        let nearest = &self.all[id];
        let is_in_file = missing.is_empty() && nearest.origin == Origin::Configured;
        if !is_in_file && path.split('.').nth(1).is_some_and(|top| self.is_tenant_root(top)) {
            Err(format!("queue {path} is a tenant's"))
        } else if missing.is_empty() && nearest.is_parent {
            Err(format!("queue {path} is not a leaf"))
        } else if !missing.is_empty() && !nearest.is_parent {
            Err(format!("queue {path} cannot be made below the leaf {}", nearest.path))
        } else if self.path(id).any(|it| it.1.origin == Origin::Draining) {
            Err(format!("queue {path} is being removed"))
        } else if !self.path(id).flat_map(|it| &it.1.acls).any(|acl| acl.admits(who)) {
            Err(format!("the user may not submit to {path}"))
        } else if !missing.is_empty() && self.all.len() + missing.len() > MAX_QUEUES {
            Err(format!("queue {path} cannot be made, since there are {MAX_QUEUES} already"))
        } else {
            Ok(())
        }
    }
}
