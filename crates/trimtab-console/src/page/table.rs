//! From all rows and a request's query to one page of a table: filtered, grouped, sorted and cut. No I/O.

use std::cmp::Ordering;

use serde::Serialize;

use crate::server::scrub::scrubbed;

const PAGE_ROWS: usize = 50;
/// The longest value of a parameter, which is more than any name takes.
const MAX_VALUE: usize = 4096;
/// Each word of a filter is compared with every row.
const MAX_WORDS: usize = 8;

/// What is wrong with a request.
#[derive(Debug, PartialEq, Eq)]
pub struct BadRequest(pub String);

/// The parameters of a page's request.
#[expect(missing_docs, reason = "the names say enough")]
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// In lower case. A row must hold them all.
    words: Vec<String>,
    group: String,
    /// With `-` in front for the reverse.
    sort: String,
    /// From 1.
    page: usize,
    size: usize,
    /// The one thing that the page is about, if not empty.
    pub name: String,
    pub namespace: String,
    pub queue: String,
}

/// A name, and which rows belong to it.
pub type Group<T> = (&'static str, fn(&T) -> bool);
/// A name, and how it ranks rows.
pub type Order<T> = (&'static str, fn(&T, &T) -> Ordering);

/// A row of a table.
pub trait Row: Sized + 'static {
    /// The groups that `only=` chooses among.
    const GROUPS: &[Group<Self>];
    /// The first is the default. With none, rows stay as they come.
    const ORDERS: &[Order<Self>] = &[];

    /// The names and states that it shows. A filter searches them, its messages, and the names of its groups.
    fn texts(&self) -> impl Iterator<Item = &str>;

    /// The free text that it shows. That is searched as it is shown, or a filter could spell out what is scrubbed.
    fn messages(&self) -> impl Iterator<Item = String> {
        std::iter::empty()
    }

    /// In a tree, where each row is followed by those below it.
    fn depth(&self) -> usize {
        0
    }
}

/// One page of rows.
#[derive(Debug, Serialize)]
pub struct Table<T> {
    /// At most 50.
    pub rows: Vec<T>,
    /// How many rows come before these.
    offset: usize,
    /// How many there are on all pages.
    total: usize,
    page: usize,
    pages: usize,
    sort: String,
    /// How many pass the filter, and how many of those are in each group.
    all: usize,
    groups: Vec<(&'static str, usize)>,
}

impl Query {
    /// Reads a URL's query string.
    pub fn parse(text: &str) -> Result<Self, BadRequest> {
        let mut query = Self::first(PAGE_ROWS, "", "");
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            if value.len() > MAX_VALUE {
                return Err(BadRequest(format!("a parameter has at most {MAX_VALUE} bytes")));
            }
            match &*name {
                "q" => query.words = value.split_whitespace().map(str::to_lowercase).collect(),
                "only" => query.group = value.into(),
                "sort" => query.sort = value.into(),
                "name" => query.name = value.into(),
                "namespace" => query.namespace = value.into(),
                "queue" => query.queue = value.into(),
                "page" => {
                    let bad = || BadRequest(format!("page must be a number from 1, not {value:?}"));
                    query.page = value.parse().ok().filter(|it| *it > 0).ok_or_else(bad)?;
                }
                _ => return Err(BadRequest(format!("there is no parameter {name:?}"))),
            }
        }
        if query.words.len() > MAX_WORDS {
            return Err(BadRequest(format!("a filter has at most {MAX_WORDS} words")));
        }
        Ok(query)
    }

    /// The first rows of a group, in some order. Either may be empty, for the default.
    pub fn first(size: usize, group: &str, sort: &str) -> Self {
        Self { page: 1, size, group: group.into(), sort: sort.into(), ..Self::default() }
    }

    /// A page past the end gives the last, since rows can be deleted between requests.
    pub fn select<T: Row>(&self, rows: Vec<T>) -> Result<Table<T>, BadRequest> {
        let in_group = chosen("only", T::GROUPS, &self.group)?;
        let order = chosen("sort", T::ORDERS, self.sort.trim_start_matches('-'))?;
        let mut groups: Vec<_> = T::GROUPS.iter().map(|it| (it.0, 0)).collect();
        let (mut kept, mut all, mut above) = (Vec::new(), 0, 0);
        // Backwards, a match comes before its ancestors, which are kept to show where it is.
        for row in rows.into_iter().rev() {
            let passes = self.passes(&row);
            all += usize::from(passes);
            for (group, count) in T::GROUPS.iter().zip(&mut groups) {
                count.1 += usize::from(passes && group.1(&row));
            }
            if passes && in_group.is_none_or(|it| it(&row)) || row.depth() < above {
                above = row.depth();
                kept.push(row);
            }
        }
        kept.reverse();
        let default = T::ORDERS.first();
        if let Some(order) = order.or(default.map(|it| it.1)) {
            let is_reversed = self.sort.starts_with('-');
            kept.sort_by(|a, b| if is_reversed { order(b, a) } else { order(a, b) });
        }
        let (total, pages) = (kept.len(), kept.len().div_ceil(self.size).max(1));
        let page = self.page.min(pages);
        let offset = (page - 1) * self.size;
        let sort =
            default.filter(|_| self.sort.is_empty()).map_or_else(|| self.sort.clone(), |it| it.0.into());
        let rows = kept.into_iter().skip(offset).take(self.size).collect();
        Ok(Table { rows, offset, total, page, pages, sort, all, groups })
    }

    fn passes<T: Row>(&self, row: &T) -> bool {
        if self.words.is_empty() {
            return true;
        }
        let (mut shown, groups) = (String::new(), T::GROUPS.iter().filter(|it| it.1(row)).map(|it| it.0));
        shown.extend(row.texts().flat_map(|it| [it, " "]));
        shown.extend(groups.flat_map(|it| [it, " "]));
        shown.extend(row.messages().map(|it| scrubbed(&it) + " "));
        let shown = shown.to_lowercase();
        self.words.iter().all(|word| shown.contains(word))
    }
}

fn chosen<F: Copy>(parameter: &str, all: &[(&str, F)], name: &str) -> Result<Option<F>, BadRequest> {
    match all.iter().find(|it| it.0 == name) {
        None if !name.is_empty() => {
            let names: Vec<_> = all.iter().map(|it| it.0).collect();
            Err(BadRequest(format!("{parameter} must be one of {names:?}, not {name:?}")))
        }
        found => Ok(found.map(|it| it.1)),
    }
}

/// Cuts a tree down to the first row that `is_top` and those below it, and returns that row's ancestors.
/// Without such a row nothing is left.
pub fn keep_subtree<T: Row>(rows: &mut Vec<T>, is_top: impl Fn(&T) -> bool) -> Vec<T> {
    let Some(top) = rows.iter().position(is_top) else {
        rows.clear();
        return Vec::new();
    };
    let depth = rows[top].depth();
    rows.truncate(top + 1 + rows[top + 1..].iter().take_while(|it| it.depth() > depth).count());
    let mut ancestors = Vec::new();
    for row in rows.drain(..top) {
        ancestors.truncate(row.depth());
        ancestors.push(row);
    }
    ancestors.truncate(depth);
    ancestors
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Indented by one space for each level.
    impl Row for &'static str {
        const GROUPS: &[Group<Self>] = &[("long", |it| it.trim().len() > 4)];

        fn texts(&self) -> impl Iterator<Item = &str> {
            [*self].into_iter()
        }

        fn depth(&self) -> usize {
            self.len() - self.trim_start().len()
        }
    }

    impl Row for usize {
        const GROUPS: &[Group<Self>] = &[("odd", |it| it % 2 == 1)];
        const ORDERS: &[Order<Self>] = &[("size", Self::cmp)];

        fn texts(&self) -> impl Iterator<Item = &str> {
            std::iter::empty()
        }

        fn messages(&self) -> impl Iterator<Item = String> {
            [format!("see https://me:secret@host/{self}")].into_iter()
        }
    }

    #[test]
    fn a_filter_finds_groups_and_messages_but_nothing_that_is_scrubbed() {
        let found = ["q=odd", "q=HOST/2", "q=secret"].map(|it| select(it, 0..4).unwrap().rows);
        assert_eq!(found, [vec![1, 3], vec![2], vec![]]);
    }

    const TREE: [&str; 6] = ["acme", " lab", "  Vision", " shop", "  cart", "other"];

    fn select<T: Row>(query: &str, rows: impl IntoIterator<Item = T>) -> Result<Table<T>, BadRequest> {
        Query::parse(query)?.select(rows.into_iter().collect())
    }

    #[test]
    fn a_match_in_a_tree_keeps_its_ancestors_and_counts_alone() {
        let table = select("q=ART+c", TREE).unwrap();
        assert_eq!((table.rows, table.all), (vec!["acme", " shop", "  cart"], 1));
        assert_eq!(select("only=long", TREE).unwrap().rows, ["acme", " lab", "  Vision", "other"]);
    }

    #[test]
    fn a_subtree_ends_at_the_next_sibling() {
        let mut rows = TREE.to_vec();
        assert_eq!(keep_subtree(&mut rows, |it| *it == " shop"), ["acme"]);
        assert_eq!(rows, [" shop", "  cart"]);
        assert!(keep_subtree(&mut rows, |_| false).is_empty() && rows.is_empty());
    }

    #[test]
    fn a_page_past_the_end_is_the_last() {
        let table = select("only=odd&sort=-size&page=18446744073709551615", 0..104).unwrap();
        assert_eq!((table.rows, table.offset, table.total, table.page), (vec![3, 1], 50, 52, 2));
        assert_eq!((table.all, table.groups), (104, vec![("odd", 52)]));
    }

    #[test]
    fn a_bad_parameter_is_named() {
        let long = format!("name={}", "x".repeat(MAX_VALUE + 1));
        for (query, words) in [
            ("page=0", "page must be"),
            ("sort=age", r#"sort must be one of ["size"]"#),
            ("only=even", "only must be"),
            ("limit=9", r#"no parameter "limit""#),
            ("q=a+b+c+d+e+f+g+h+i", "at most 8 words"),
            (&long, "at most 4096 bytes"),
        ] {
            let BadRequest(message) = select(query, 0..1).unwrap_err();
            assert!(message.contains(words), "{message}");
        }
    }
}
