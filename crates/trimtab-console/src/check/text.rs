//! From a file's bytes, as an editor or a shell saved them, to the text of its YAML documents.

use std::{fs::File, io, path::Path};

use trimtab::util::read_at_most;

use super::{Finding, Verdict};

const MAX_FILE_BYTES: usize = 16 << 20;

/// One YAML document of a file.
pub struct Document<'a> {
    pub text: &'a str,
    pub(super) lines_before: usize,
}

/// The text, with no byte-order mark and with `\n` between lines.
pub fn read(path: &Path) -> Result<String, Finding> {
    let read = if path == Path::new("-") {
        read_at_most(io::stdin(), MAX_FILE_BYTES)
    } else {
        File::open(path).and_then(|file| read_at_most(file, MAX_FILE_BYTES))
    };
    match read {
        Err(error) => Err(Verdict::Mistake.on(None, format!("cannot read it: {error}"))),
        Ok(None) => Err(Verdict::Mistake.on(None, format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20))),
        Ok(Some(bytes)) => decode(&bytes),
    }
}

/// As [`read`], from the bytes.
pub fn decode(bytes: &[u8]) -> Result<String, Finding> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if encoding != encoding_rs::UTF_8 && is_damaged {
        Err(Verdict::Mistake.on(None, "it is damaged UTF-16"))
    } else if text.chars().take(2).any(|it| it == '\0') {
        Err(Verdict::Mistake.on(None, "it is not UTF-8, and has no byte-order mark; save it as UTF-8"))
    } else if is_damaged {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        Err(Verdict::Mistake
            .on(line.map(|index| index + 1), "this line is not UTF-8; save the file as UTF-8"))
    } else {
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    }
}

/// Splits before each line that starts with `---`, which YAML allows nowhere within a document. So an error in
/// one document does not hide those in the next.
pub(super) fn documents(text: &str) -> Vec<Document<'_>> {
    let (mut documents, mut start, mut end, mut lines_before, mut has_content) = (Vec::new(), 0, 0, 0, false);
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let is_marker =
            line.strip_prefix("---").is_some_and(|rest| rest.chars().take(1).all(char::is_whitespace));
        if is_marker && has_content {
            documents.push(Document { text: &text[start..end], lines_before });
            (start, lines_before) = (end, index);
        }
        // Directives belong to the document that follows them.
        has_content |= !line.trim().is_empty() && !line.trim_start().starts_with(['#', '%']);
        end += line.len();
    }
    documents.push(Document { text: &text[start..], lines_before });
    documents
}
