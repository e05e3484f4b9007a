//! The annotations on a hierarchical quota that list amounts for its namespace's queue.

use std::collections::BTreeMap;

use trimtab::{Quantity, util::cut};

/// The annotation that lists what a subtree is guaranteed.
pub const GUARANTEED: &str = "trimtab.dev/queue-guaranteed";

/// The resource that pods request, if a quota's name for it stands for one.
pub fn requested(name: &str) -> Option<&str> {
    let is_plain =
        |it: &str| matches!(it, "cpu" | "memory" | "ephemeral-storage") || it.starts_with("hugepages-");
    match name.strip_prefix("requests.") {
        Some(rest) => (is_plain(rest) || rest.contains('/')).then_some(rest),
        None => (is_plain(name) || name == "pods").then_some(name),
    }
}

/// Reads a list such as `cpu=4,memory=8Gi`, under the names by which pods request. The error names the wrong item.
pub fn amounts(text: &str) -> Result<BTreeMap<&str, Quantity>, String> {
    let mut all = BTreeMap::new();
    for item in text.split([',', '\n']).map(str::trim).filter(|it| !it.is_empty()) {
        let shown = cut(item, 100);
        let (name, amount) =
            item.split_once('=').ok_or_else(|| format!("{shown:?} is not of the form cpu=4,memory=8Gi"))?;
        let name = name.trim();
        let is_extended = name.contains('/') && !name.starts_with("limits.") && !name.starts_with("count/");
        let resource = requested(name).or(is_extended.then_some(name));
        let resource = resource.ok_or_else(|| format!("{shown:?} names nothing that pods request"))?;
        let amount = amount.trim().parse().ok().filter(|it| *it >= Quantity::ZERO);
        let amount = amount.ok_or_else(|| format!("{shown:?} has no valid quantity"))?;
        if all.insert(resource, amount).is_some() {
            return Err(format!("{shown:?} repeats a resource"));
        }
    }
    Ok(all)
}
