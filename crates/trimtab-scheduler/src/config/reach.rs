//! What a checked partition means for submitters: whether any can be placed, and whether it matters who they are.

use super::{Acl, Partition, QueueConfig, Rule, Source, rules};

impl Partition {
    /// False only if no application at all can get a queue by the rules.
    pub(super) fn can_place(&self) -> bool {
        let [has_leaf, has_parent] = [false, true].map(|is_parent| has_open(&self.root, false, is_parent));
        let can_place = |rule: &Rule| match (&rule.source, &rule.parent) {
            _ if rule.filter.deny && !rule.filter.names_somebody() => false,
            (Source::Tag(tag), _) if !rules::TAGS.contains(&tag.as_str()) => false,
            (Source::Fixed(path), None) => {
                rules::why_never_usable(rule, &self.root).is_none() && is_open_along(&self.root, path)
            }
            _ => has_leaf || (rule.create && has_parent),
        };
        let has_default = self.root.children.iter().any(|it| it.name == "default" && !it.is_parent);
        self.rules.iter().any(can_place) || (has_default && is_open_along(&self.root, "default"))
    }

    /// Whether a pod's user or groups can change its queue or its limits.
    pub fn depends_on_identity(&self) -> bool {
        let mut rules =
            self.rules.iter().flat_map(|rule| std::iter::successors(Some(rule), |it| it.parent.as_deref()));
        rules.any(|it| it.source == Source::User || it.filter.names_somebody())
            || distinguishes_users(&self.root, false)
    }
}

impl Acl {
    fn names_somebody(&self) -> bool {
        !self.users.is_empty() || !self.groups.is_empty()
    }
}

impl QueueConfig {
    fn acls(&self) -> impl Iterator<Item = &Acl> {
        [&self.submit_acl, &self.admin_acl].into_iter()
    }

    fn admits_somebody(&self) -> bool {
        self.acls().any(|it| it.everyone || it.names_somebody())
    }
}

/// Whether the subtree has a leaf, or with `is_parent` a parent, to which somebody may submit.
fn has_open(queue: &QueueConfig, is_open_above: bool, is_parent: bool) -> bool {
    let is_open = is_open_above || queue.admits_somebody();
    (is_open && queue.is_parent == is_parent)
        || queue.children.iter().any(|it| has_open(it, is_open, is_parent))
}

/// Whether a queue on the part of `path` that exists admits somebody.
fn is_open_along(root: &QueueConfig, path: &str) -> bool {
    let (mut queue, mut is_open) = (root, root.admits_somebody());
    for name in path.strip_prefix("root.").unwrap_or(path).split('.') {
        let Some(child) = queue.children.iter().find(|it| it.name == name) else { break };
        (queue, is_open) = (child, is_open || child.admits_somebody());
    }
    is_open
}

/// Whether the subtree has a limit on users or groups, or an ACL that admits some and not all.
fn distinguishes_users(queue: &QueueConfig, admits_all_above: bool) -> bool {
    let admits_all = admits_all_above || queue.acls().any(|it| it.everyone);
    !queue.limits.is_empty()
        || (!admits_all && queue.acls().any(Acl::names_somebody))
        || queue.children.iter().any(|it| distinguishes_users(it, admits_all))
}
