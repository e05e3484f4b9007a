//! Checks the placement rules.

use serde_saphyr::Spanned;

use super::{
    Filter, MAX_DEPTH, Names, Problem, QueueConfig, Rule, Source, is_queue_name,
    pattern::{MAX_PATTERNS, Pattern},
    written::{self, Text},
};

/// Rules are tried in turn for each application.
const MAX_RULES: usize = 1000;
/// The most rules in one chain of parents.
const MAX_NESTING: usize = 8;
pub(super) const TAGS: [&str; 2] = ["namespace", "namespace.parentqueue"];

pub(super) fn check(
    rules: &[Spanned<written::Rule>],
    root: &QueueConfig,
    warnings: &mut Vec<Problem>,
) -> Result<Vec<Rule>, Problem> {
    if rules.is_empty() {
        return Ok(vec![Rule { source: Source::Provided, ..Rule::default() }]);
    }
    let all =
        rules.iter().flat_map(|rule| std::iter::successors(Some(rule), |it| it.value.parent.as_deref()));
    if let Some(extra) = all.clone().nth(MAX_RULES) {
        return Err(Problem::at(extra, format!("there are more than {MAX_RULES} placement rules")));
    }
    let lists = all.filter_map(|rule| rule.value.filter.as_ref()).flat_map(|it| [&it.users, &it.groups]);
    if let Some(extra) = lists.filter_map(|list| pattern(list)).nth(MAX_PATTERNS) {
        return Err(Problem::at(extra, format!("there are more than {MAX_PATTERNS} regular expressions")));
    }
    let check = |at| {
        let rule = check_one(at, 1, warnings)?;
        warnings.extend(why_never_usable(&rule, root).map(|cause| Problem::at(at, cause).tolerated()));
        Ok(rule)
    };
    rules.iter().map(check).collect()
}

fn check_one(
    at: &Spanned<written::Rule>,
    level: usize,
    warnings: &mut Vec<Problem>,
) -> Result<Rule, Problem> {
    if level > MAX_NESTING {
        return Err(Problem::at(at, format!("placement rules may nest at most {MAX_NESTING} deep")));
    }
    let written = &at.value;
    let name = written.name.as_ref().ok_or_else(|| Problem::at(at, "a placement rule has no name"))?;
    let value = || {
        let text = written.value.as_ref().filter(|it| !it.value.is_empty());
        let text = text.ok_or_else(|| Problem::at(at, format!("a {} rule needs a value", name.value)))?;
        Ok((text.value.to_lowercase(), text))
    };
    let source = match name.value.to_lowercase().as_str() {
        "provided" => Source::Provided,
        "user" => Source::User,
        "fixed" => {
            let (path, text) = value()?;
            if !path.split('.').all(is_queue_name) || path.split('.').count() > MAX_DEPTH {
                return Err(Problem::at(text, format!("{path:?} is not a queue's name or path")));
            } else if path.starts_with("root.") && written.parent.is_some() {
                let cause = format!("{path} is a complete path, so its fixed rule may not have a parent");
                return Err(Problem::at(text, cause));
            }
            Source::Fixed(path)
        }
        "tag" => {
            let (tag, text) = value()?;
            if !TAGS.contains(&tag.as_str()) {
                let cause = format!("no application has the tag {tag:?}; there are {}", TAGS.join(" and "));
                warnings.push(Problem::at(text, cause));
            }
            Source::Tag(tag)
        }
        _ => {
            let cause = format!("the placement rule {:?} is none of provided, user, fixed, tag", name.value);
            return Err(Problem::at(name, cause));
        }
    };
    let parent = written.parent.as_ref().map(|it| check_one(it, level + 1, warnings)).transpose()?;
    Ok(Rule {
        source,
        create: written.create.unwrap_or(false),
        parent: parent.map(Box::new),
        filter: written.filter.as_ref().map(|it| filter(it, warnings)).transpose()?.unwrap_or_default(),
    })
}

fn filter(written: &written::Filter, warnings: &mut Vec<Problem>) -> Result<Filter, Problem> {
    let deny = match written.r#type.as_ref().map(|it| (it.value.to_lowercase(), it)) {
        Some((kind, _)) if kind == "deny" => true,
        Some((kind, at)) if kind != "allow" && !kind.is_empty() => {
            return Err(Problem::at(at, format!("a filter's type is allow or deny, not {kind:?}")));
        }
        _ => false,
    };
    for (kind, list) in [("user", &written.users), ("group", &written.groups)] {
        let mistakes =
            list.iter().filter(|_| pattern(list).is_none()).filter_map(|it| super::names::mistake(kind, it));
        // In a longer list the other names still work, and YuniKorn accepts it.
        warnings.extend(mistakes.map(|it| Problem { is_tolerated: list.len() == 1, ..it }));
    }
    Ok(Filter { deny, users: names(&written.users)?, groups: names(&written.groups)? })
}

/// The list's only item, if that is meant as a regular expression.
fn pattern(list: &[Text]) -> Option<&Text> {
    list.first().filter(|one| list.len() == 1 && one.value.contains(|it| "^$*+?()[{}|".contains(it)))
}

fn names(list: &[Text]) -> Result<Names, Problem> {
    match pattern(list) {
        Some(one) => Pattern::parse(&one.value).map(Names::Matching).map_err(|cause| Problem::at(one, cause)),
        None if list.is_empty() => Ok(Names::None),
        None => Ok(Names::Listed(list.iter().map(|name| name.value.as_str()).collect())),
    }
}

/// Why no application can go where a rule leads, as far as the fixed rules at the top of its chain tell.
pub(super) fn why_never_usable(rule: &Rule, root: &QueueConfig) -> Option<String> {
    let chain: Vec<_> = std::iter::successors(Some(rule), |it| it.parent.as_deref()).collect();
    let fixed = chain.iter().rev().map_while(|it| match &it.source {
        Source::Fixed(value) => Some(value.as_str()),
        _ => None,
    });
    let fixed: Vec<_> = fixed.collect();
    let (is_whole, path) = (fixed.len() == chain.len(), fixed.join("."));
    let below = path.strip_prefix("root.").unwrap_or(&path);
    if fixed.is_empty() || (below == "root" && !is_whole) {
        return None;
    }
    let never = |why: &str| Some(format!("this rule places nothing: queue root.{below} {why}"));
    let mut queue = root;
    for name in below.split('.') {
        queue = match queue.children.iter().find(|child| child.name == name) {
            Some(child) => child,
            None if !rule.create => return never("does not exist, and the rule has no `create: true`"),
            None if !queue.is_parent => return never("would be below a leaf"),
            None => return None,
        };
    }
    match (is_whole, queue.is_parent) {
        (true, true) => never("is not a leaf"),
        (false, false) => never("is a leaf, and so can have no queue below it; add `parent: true`"),
        _ => None,
    }
}
