//! Lists the public items of each library crate, so that a change to them shows in review and in CI.

use std::{
    collections::{BTreeSet, HashSet},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::{cargo, make_folder, output, read, write};

const CRATES: [&str; 10] = [
    "trimtab",
    "trimtab-api",
    "trimtab-cli",
    "trimtab-console",
    "trimtab-fleet",
    "trimtab-flink",
    "trimtab-scheduler",
    "trimtab-tenancy",
    "trimtab-testkit",
    "trimtab-wire",
];

/// Traits that the compiler gives to nearly every type. A type that lacks `Send` or `Sync` is still listed.
const UNLISTED: [&str; 8] = [
    "::Freeze for",
    "::Unpin for",
    "::UnsafeUnpin for",
    "::UnwindSafe for",
    "::RefUnwindSafe for",
    "::StructuralPartialEq for",
    " core::marker::Send for",
    " core::marker::Sync for",
];

pub fn list(check: bool) -> Result<()> {
    let metadata: Value =
        serde_json::from_str(&output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?)?;
    let folder = |name: &str| metadata[name].as_str().map(Path::new).context("cargo names no folder");
    let (root, target) = (folder("workspace_root")?, folder("target_directory")?);
    output(
        cargo()
            .args(["doc", "--workspace", "--lib", "--no-deps", "--locked"])
            .env("RUSTDOC", root.join(".ci/rustdoc"))
            .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json"),
    )?;
    make_folder(root.join("api"))?;
    let mut changes = Vec::new();
    for name in CRATES {
        let now = listing(&target.join(format!("doc/{}.json", name.replace('-', "_"))))?;
        let file = root.join(format!("api/{name}.txt"));
        if check {
            let before = read(&file)?;
            let [before, now] = [&before, &now].map(|text| text.lines().collect::<BTreeSet<_>>());
            changes.extend(before.difference(&now).map(|line| format!("- {line}")));
            changes.extend(now.difference(&before).map(|line| format!("+ {line}")));
        } else {
            write(file, now)?;
        }
    }
    ensure!(
        changes.is_empty(),
        "the public API has changed. If nothing that a release offered is broken, run `cargo xtask api`.\n{}",
        changes.join("\n")
    );
    Ok(())
}

fn listing(json: &Path) -> Result<String> {
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    let api = api.with_context(|| format!("cannot read {}; is this Rust 1.95?", json.display()))?;
    let is_trait_impl = |line: &str| line.starts_with("impl") && line.contains(" for ");
    let trait_impls: HashSet<_> =
        api.items().filter(|item| is_trait_impl(&item.to_string())).map(public_api::PublicItem::id).collect();
    let lines = api.items().filter_map(|item| {
        let line = item.to_string();
        // A trait already says what its methods are.
        let is_implied = if line.starts_with("impl") {
            UNLISTED.iter().any(|it| line.contains(it))
        } else {
            line.starts_with("pub fn") && item.parent_id().is_some_and(|id| trait_impls.contains(&id))
        };
        (!is_implied).then(|| line + "\n")
    });
    Ok(lines.collect())
}
