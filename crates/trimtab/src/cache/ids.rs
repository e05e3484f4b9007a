//! An object's uid and resourceVersion, which take no allocation of their own at the usual lengths.

/// Room for a UUID and a version of 17 digits.
const INLINE: usize = 53;

pub(super) enum Ids {
    Short { version_at: u8, end: u8, bytes: [u8; INLINE] },
    Long { uid: Box<str>, version: Box<str> },
}

impl Ids {
    pub(super) fn new(uid: &str, version: &str) -> Self {
        match (u8::try_from(uid.len()), u8::try_from(uid.len() + version.len())) {
            (Ok(version_at), Ok(end)) if usize::from(end) <= INLINE => {
                let mut bytes = [0; INLINE];
                bytes[..uid.len()].copy_from_slice(uid.as_bytes());
                bytes[uid.len()..end.into()].copy_from_slice(version.as_bytes());
                Self::Short { version_at, end, bytes }
            }
            _ => Self::Long { uid: uid.into(), version: version.into() },
        }
    }

    pub(super) fn uid(&self) -> &str {
        match self {
            Self::Short { version_at, bytes, .. } => text(&bytes[..usize::from(*version_at)]),
            Self::Long { uid, .. } => uid,
        }
    }

    pub(super) fn version(&self) -> &str {
        match self {
            Self::Short { version_at, end, bytes } => {
                text(&bytes[usize::from(*version_at)..usize::from(*end)])
            }
            Self::Long { version, .. } => version,
        }
    }
}

/// The bytes were copied whole from a string.
fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_lengths_come_back_as_they_were() {
        for (uid, version) in [(0, 0), (18, 17), (18, 18), (0, 53), (200, 1), (1, 300)] {
            let (uid, version) = ("é".repeat(uid), "7".repeat(version));
            let ids = Ids::new(&uid, &version);
            assert_eq!((ids.uid(), ids.version()), (&*uid, &*version));
        }
    }
}
