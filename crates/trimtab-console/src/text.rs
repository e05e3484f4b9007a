//! Text for people: escaped controls and ages. No I/O.

use std::fmt::Write;

use jiff::{SignedDuration, Timestamp};

/// Whether a character can move the cursor, start an escape sequence or reverse the text after it.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line that a terminal shows as it is: breaks become spaces, and other controls are spelled out.
pub fn clean(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' => line.push(' '),
            c if is_unsafe(c) => line.extend(c.escape_unicode()),
            c => line.push(c),
        }
    }
    line
}

/// The same JSON value, with the controls that JSON lets through escaped as well.
pub fn clean_json(json: &str) -> String {
    json.chars().fold(String::with_capacity(json.len()), |mut text, c| {
        if c != '\n' && is_unsafe(c) {
            let _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
        text
    })
}

/// The time since `then`, rounded as in kubectl's AGE column.
pub fn age(then: Option<Timestamp>, now: Timestamp) -> String {
    /// Its length in seconds, and its letter.
    type Unit = (i64, char);
    const SECOND: Unit = (1, 's');
    const MINUTE: Unit = (60, 'm');
    const HOUR: Unit = (3600, 'h');
    const DAY: Unit = (24 * HOUR.0, 'd');
    const YEAR: Unit = (365 * DAY.0, 'y');
    // Up to which age each unit serves, and the finer one that follows it.
    const SCALES: [(i64, Unit, Option<Unit>); 8] = [
        (2 * MINUTE.0, SECOND, None),
        (10 * MINUTE.0, MINUTE, Some(SECOND)),
        (3 * HOUR.0, MINUTE, None),
        (8 * HOUR.0, HOUR, Some(MINUTE)),
        (2 * DAY.0, HOUR, None),
        (8 * DAY.0, DAY, Some(HOUR)),
        (2 * YEAR.0, DAY, None),
        (8 * YEAR.0, YEAR, Some(DAY)),
    ];
    let Some(then) = then else { return "<unknown>".into() };
    let seconds = now.duration_since(then).as_secs().max(0);
    let (_, (unit, letter), finer) =
        SCALES.into_iter().find(|scale| seconds < scale.0).unwrap_or((0, YEAR, None));
    match finer.map(|(size, letter)| (seconds % unit / size, letter)) {
        Some((rest, finer)) if rest > 0 => format!("{}{letter}{rest}{finer}", seconds / unit),
        _ => format!("{}{letter}", seconds / unit),
    }
}

/// A number of seconds, in the same form.
pub fn span(seconds: f64) -> String {
    let length = SignedDuration::try_from_secs_f64(seconds).ok();
    let start = length.and_then(|length| Timestamp::UNIX_EPOCH.checked_sub(length).ok());
    age(start, Timestamp::UNIX_EPOCH)
}

/// At most `characters` of `text`, and an ellipsis if there were more.
pub fn truncated(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTROLS: &str = "a\u{1b}[2J\u{9b}1m\r\u{202e}é\nb";

    #[test]
    fn controls_are_spelled_out() {
        assert_eq!(clean(CONTROLS), r"a\u{1b}[2J\u{9b}1m\u{d}\u{202e}é b");
    }

    #[test]
    fn json_keeps_its_value_and_loses_its_controls() {
        let json = clean_json(&serde_json::to_string(CONTROLS).unwrap());
        assert!(!json.chars().any(is_unsafe), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), CONTROLS);
    }

    #[test]
    fn ages_are_rounded_as_by_kubectl() {
        let ages = [-5, 119, 120, 125, 601, 11_000, 30_000, 180_000, 700_000, 70_000_000, 300_000_000]
            .map(|seconds| age(Some(Timestamp::UNIX_EPOCH), Timestamp::from_second(seconds).unwrap()));
        assert_eq!(ages, ["0s", "119s", "2m", "2m5s", "10m", "3h3m", "8h", "2d2h", "8d", "2y80d", "9y"]);
    }
}
