//! Whether a text can be the name of a user or a group. One that cannot is most often two names without their comma.

use super::{Problem, written::Text};

/// The mistake in a name of this kind, `user` or `group`, if it has one.
pub(super) fn mistake(kind: &str, at: &Text) -> Option<Problem> {
    let name = at.value.as_str();
    let (stem, marks) =
        if kind == "user" { (name.strip_suffix('$').unwrap_or(name), "_:#/.@-") } else { (name, "_:.-") };
    let is_plain =
        stem.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_') && is_made_of(stem, marks);
    let cause = format!(
        "{name:?} is not a {kind}'s name, which starts with a letter or _ and has only letters, digits and {marks}"
    );
    (!is_plain && !is_from_identity_provider(name)).then(|| Problem::at(at, cause).tolerated())
}

/// YuniKorn refuses some of these, but they are what the users and groups of managed clusters are called: an email
/// address or a UUID, perhaps after a prefix such as `oidc:`.
fn is_from_identity_provider(name: &str) -> bool {
    let is_address = name.split_once('@').is_some_and(|(local, domain)| {
        !local.is_empty() && is_made_of(local, "_:.+-") && domain.contains('.') && is_made_of(domain, ".-")
    });
    let is_uuid = name.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && name.chars().all(|it| it.is_ascii_hexdigit() || it == '-');
    is_address || is_uuid
}

fn is_made_of(text: &str, marks: &str) -> bool {
    text.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
}
