//! Drawing namespace trees: branches and footnotes. No I/O.

use std::collections::HashMap;

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
pub use trimtab_tenancy::tree::{Forest, Place, Row, roots, rows};

/// For each row, its name behind its branch, and the trunks that run on below it.
pub fn branches(rows: &[Row]) -> Vec<(String, String)> {
    let mut trunks = Vec::new();
    let branch = |(at, row): (usize, &Row)| {
        trunks.truncate(row.depth.saturating_sub(1));
        let mut label = trunks.concat();
        if row.depth > 0 {
            label += if row.last { "└── " } else { "├── " };
            label += if row.place.subnamespace { "[s] " } else { "" };
            trunks.push(if row.last { "    " } else { "│   " });
        }
        let has_children = rows.get(at + 1).is_some_and(|next| next.depth > row.depth);
        (label + &row.name, trunks.concat() + if has_children { "│" } else { "" })
    };
    rows.iter().enumerate().map(branch).collect()
}

pub fn condition_line(condition: &Condition) -> String {
    format!("{} ({}): {}", condition.type_, condition.reason, condition.message)
}

/// The output of `tree`.
pub fn draw(rows: &[Row]) -> Vec<String> {
    let (mut lines, mut footnotes, mut numbers) = (Vec::new(), Vec::new(), HashMap::new());
    for (row, (label, _)) in rows.iter().zip(branches(rows)) {
        let unread =
            row.place.forbidden.then(|| "Unknown (Forbidden): you may not read this namespace".to_owned());
        let number = |note: String| {
            *numbers.entry(note).or_insert_with_key(|note| {
                footnotes.push(format!("{}) {note}", footnotes.len() + 1));
                footnotes.len()
            })
        };
        let notes = row.place.conditions.iter().map(condition_line).chain(unread);
        let marks = notes.map(number).sorted().dedup().join(",");
        lines.push(if marks.is_empty() { label } else { format!("{label} ({marks})") });
    }
    if rows.iter().any(|row| row.depth > 0 && row.place.subnamespace) {
        lines.extend(["", "[s] indicates subnamespaces"].map(String::from));
    }
    if !footnotes.is_empty() {
        lines.extend(["", "Conditions:"].map(String::from).into_iter().chain(footnotes));
    }
    lines
}

#[cfg(test)]
pub(super) mod tests {
    use trimtab_api::hnc::HierarchyConfiguration;

    use super::*;

    /// From names, parents and reasons of conditions. A name that ends in `-s` is a subnamespace.
    pub fn forest(namespaces: &[(&str, &str, &[&str])]) -> Forest {
        let place = |&(name, parent, reasons): &(&str, &str, &[&str])| {
            let condition = |reason: &&str| {
                trimtab::conditions::new(&HierarchyConfiguration::default(), "Bad", true, reason, "why")
            };
            let place = Place {
                parent: (!parent.is_empty()).then(|| parent.into()),
                children: namespaces.iter().filter(|it| it.1 == name).map(|it| it.0.into()).collect(),
                subnamespace: name.ends_with("-s"),
                forbidden: false,
                conditions: reasons.iter().map(condition).collect(),
            };
            (name.to_owned(), place)
        };
        namespaces.iter().map(place).collect()
    }

    #[test]
    fn every_root_orphan_and_cycle_member_is_drawn_with_shared_footnotes() {
        let forest = forest(&[
            ("a", "", &[]),
            ("b-s", "a", &[]),
            ("c", "b-s", &[]),
            ("d", "a", &[]),
            ("e", "d", &[]),
            ("orphan", "gone", &["ParentMissing"]),
            ("x", "y", &["InCycle", "ParentMissing"]),
            ("y", "x", &["InCycle"]),
            ("z", "y", &[]),
        ]);
        let expected = "\
a
├── [s] b-s
│   └── c
└── d
    └── e
orphan (1)
x (1,2)
y (2)
└── z

[s] indicates subnamespaces

Conditions:
1) Bad (ParentMissing): why
2) Bad (InCycle): why";
        assert_eq!(draw(&rows(&forest, &roots(&forest))).join("\n"), expected);
    }

    #[test]
    fn false_statuses_and_unmarked_cycles_draw_each_namespace_once() {
        let mut forest = forest(&[("a", "c", &[]), ("b", "a", &[]), ("c", "b", &[])]);
        for place in forest.values_mut() {
            place.children = ["a", "b", "c", "gone"].map(String::from).into();
        }
        assert_eq!(draw(&rows(&forest, &["a".into()])), ["a", "└── b", "    └── c"]);
    }
}
