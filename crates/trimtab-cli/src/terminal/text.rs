//! Columns and shell words for a terminal. No I/O.

use trimtab_console::text::clean;
use unicode_width::UnicodeWidthStr;

/// Aligned columns. They keep their widths from one batch of rows to the next, as a watch needs.
pub struct Columns {
    gap: usize,
    widths: Vec<usize>,
}

impl Columns {
    /// As kubectl spaces them.
    pub fn new() -> Self {
        Self::with_gap(3)
    }

    pub fn with_gap(gap: usize) -> Self {
        Self { gap, widths: Vec::new() }
    }

    pub fn lines(&mut self, rows: impl IntoIterator<Item: IntoIterator<Item: AsRef<str>>>) -> Vec<String> {
        let rows: Vec<Vec<_>> =
            rows.into_iter().map(|row| row.into_iter().map(|cell| clean(cell.as_ref())).collect()).collect();
        for row in &rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        let line = |row: &Vec<String>| {
            let pad = |(cell, width): (&String, &usize)| {
                cell.clone() + &" ".repeat(width + self.gap - cell.width())
            };
            row.iter().zip(&self.widths).map(pad).collect::<String>().trim_end().to_owned()
        };
        rows.iter().map(line).collect()
    }
}

/// Rows under their titles, spaced as by kubectl.
pub fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    Columns::new().lines([titles.map(String::from)].into_iter().chain(rows))
}

/// A cell that kubectl would show as `<none>` if it is empty.
pub fn or_none(text: Option<&str>) -> String {
    text.filter(|it| !it.is_empty()).unwrap_or("<none>").into()
}

/// `text` as one word of a POSIX shell.
pub fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_keep_their_widths_for_later_rows() {
        let mut columns = Columns::new();
        assert_eq!(columns.lines([["NAME", "AGE"], ["└── long", ""]]), ["NAME       AGE", "└── long"]);
        assert_eq!(columns.lines([["a", "1s"]]), ["a          1s"]);
        assert_eq!(columns.lines([["名前", "1s"]]), ["名前       1s"]);
    }
}
