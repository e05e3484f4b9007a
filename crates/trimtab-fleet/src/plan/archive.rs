//! Whether a chart uses Gardener's values. Others get none, so strict schemas pass and Seed changes cause no upgrade.

use std::io::{self, Read};

use flate2::read::GzDecoder;

/// What helm itself unpacks at most.
const MAX_UNPACKED: u64 = 100 << 20;
/// How deep packed subcharts are looked into. A library's helpers are called with the parent's values.
const MAX_DEPTH: u8 = 4;

/// Whether a template's text reads the value `gardener`. Names in the domain `gardener.cloud` do not count.
fn reads_gardener(text: &str) -> bool {
    let is_field = |(at, word): (usize, &str)| {
        let rest = &text[at + word.len()..];
        !rest.starts_with(".cloud") && !rest.starts_with(|it: char| it.is_alphanumeric() || it == '_')
    };
    text.contains("\"gardener\"") || text.match_indices(".gardener").any(is_field)
}

/// The same for a text that is mostly not a template.
pub(crate) fn reads_values_gardener(text: &str) -> bool {
    text.contains(".Values.gardener")
}

/// A damaged archive takes nothing, and helm then says what is wrong with it.
pub(crate) fn takes_gardener(archive: &[u8]) -> bool {
    search(archive, MAX_DEPTH, &mut { MAX_UNPACKED }).unwrap_or(false)
}

fn search(archive: &[u8], depth: u8, budget: &mut u64) -> io::Result<bool> {
    let mut files = tar::Archive::new(GzDecoder::new(archive).take(*budget));
    for file in files.entries()? {
        let mut file = file?;
        let (path, mut content) = (file.path()?.into_owned(), Vec::new());
        *budget = budget.checked_sub(file.size()).ok_or(io::ErrorKind::FileTooLarge)?;
        file.read_to_end(&mut content)?;
        let text = String::from_utf8_lossy(&content);
        let is_taken = if path.extension().is_some_and(|it| it == "tgz") {
            depth > 0 && search(&content, depth - 1, budget).unwrap_or(false)
        } else if path.ends_with("values.yaml") {
            text.lines().any(|line| line.starts_with("gardener:")) || reads_values_gardener(&text)
        } else {
            // A template may also be any other file, through `tpl`.
            let is_template = path.iter().any(|it| it == "templates");
            if is_template { reads_gardener(&text) } else { reads_values_gardener(&text) }
        };
        if is_taken {
            return Ok(true);
        }
    }
    Ok(false)
}
