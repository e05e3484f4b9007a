//! From a file's bytes, as an editor or a shell saved them, to the text of its YAML documents.

use std::{fs::File, io, io::Read, path::Path};

use super::{Finding, Verdict};

const MAX_FILE_BYTES: usize = 16 << 20;

pub struct Document<'a> {
    pub text: &'a str,
    pub lines_before: usize,
}

/// The text, with no byte-order mark and with `\n` between lines.
pub fn read(path: &Path) -> Result<String, Finding> {
    let mut bytes = Vec::new();
    let mut fill = |source: &mut dyn Read| source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
    let filled = if path == Path::new("-") {
        fill(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut it| fill(&mut it))
    };
    match filled {
        Err(error) => Err(Verdict::Mistake.on(None, format!("cannot read it: {error}"))),
        Ok(length) if length > MAX_FILE_BYTES => {
            Err(Verdict::Mistake.on(None, format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)))
        }
        Ok(_) => Ok(decode(&bytes)?.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

fn decode(bytes: &[u8]) -> Result<String, Finding> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>());
        text.ok().filter(|_| rest.is_empty()).ok_or_else(|| Verdict::Mistake.on(None, "it is damaged UTF-16"))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0, _, ..] | [_, 0, ..] => {
            Err(Verdict::Mistake.on(None, "it is not UTF-8, and has no byte-order mark; save it as UTF-8"))
        }
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(Into::into).map_err(|error| {
            let line = rest[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            Verdict::Mistake.on(line, "this line is not UTF-8; save the file as UTF-8")
        }),
    }
}

/// Splits before each line that starts with `---`, which YAML allows nowhere within a document. So a mistake in
/// one hides none in the next.
pub fn documents(text: &str) -> Vec<Document<'_>> {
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
