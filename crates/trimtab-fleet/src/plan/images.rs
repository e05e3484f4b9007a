//! Image vectors: a chart's list of images, a member's overrides of it, and the choice for one release.

use std::collections::BTreeMap;

use semver::{Version, VersionReq};
use serde::Deserialize;

use crate::config::{self, Mistake};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Vector {
    images: Vec<Source>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    name: String,
    repository: Option<String>,
    tag: Option<String>,
    #[serde(rename = "ref")]
    ref_: Option<String>,
    runtime_version: Option<Constraint>,
    target_version: Option<Constraint>,
    #[serde(default)]
    architectures: Vec<String>,
}

/// Such as `1.30.2`, `1.30.x` or `>= 1.28, < 1.31 || 1.33.x`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
struct Constraint(Vec<VersionReq>);

impl TryFrom<String> for Constraint {
    type Error = String;

    /// Go's semver libraries also split terms at spaces, and read a bare version as exact rather than as a caret range.
    fn try_from(text: String) -> Result<Self, String> {
        let alternative = |terms: &str| {
            let (mut all, mut operator) = (Vec::new(), String::new());
            for word in terms.split([' ', ',']).filter(|word| !word.is_empty()) {
                let version = word.trim_start_matches(['<', '>', '=', '~', '^']);
                operator += &word[..word.len() - version.len()];
                if !version.is_empty() {
                    let is_bare = operator.is_empty() && !version.contains(['x', 'X', '*']);
                    let version = version.trim_start_matches('v').trim_end_matches("-0");
                    all.push(format!("{}{operator}{version}", if is_bare { "=" } else { "" }));
                    operator.clear();
                }
            }
            VersionReq::parse(&all.join(", ")).ok().filter(|_| operator.is_empty())
        };
        let all = text.split("||").map(alternative).collect::<Option<_>>();
        all.map(Self).ok_or_else(|| format!("{text:?} is not a version constraint"))
    }
}

/// How closely a constraint fits: exactly, as a range, or by its absence. `None` is not at all.
fn fit(constraint: Option<&Constraint>, version: &Version) -> Option<u8> {
    let Some(Constraint(alternatives)) = constraint else { return Some(0) };
    let is_exact = |it: &VersionReq| it.to_string() == format!("={version}");
    alternatives.iter().filter(|it| it.matches(version)).map(|it| 1 + u8::from(is_exact(it))).max()
}

impl Source {
    fn stands_for(&self, other: &Self) -> bool {
        (&self.name, &self.runtime_version, &self.target_version, &self.architectures)
            == (&other.name, &other.runtime_version, &other.target_version, &other.architectures)
    }

    fn reference(&self, version: &Version) -> Result<String, String> {
        match (&self.ref_, &self.repository, &self.tag) {
            (Some(whole), ..) => Ok(whole.clone()),
            (_, Some(repository), Some(digest)) if digest.starts_with("sha256:") => {
                Ok(format!("{repository}@{digest}"))
            }
            (_, Some(repository), Some(tag)) => Ok(format!("{repository}:{tag}")),
            (_, Some(repository), None) => Ok(format!("{repository}:v{version}")),
            (None, None, _) => Err(format!("the image {:?} has neither a ref nor a repository", self.name)),
        }
    }
}

/// The tag may be a digest, or end in one. A colon before the last slash is a port's.
fn repository_and_tag(whole: &str) -> (&str, &str) {
    let last = whole.rsplit_once('/').map_or(whole, |(_, last)| last);
    match last.split_once([':', '@']) {
        Some((_, tag)) => (&whole[..whole.len() - tag.len() - 1], tag),
        None => (whole, "latest"),
    }
}

impl Vector {
    pub(super) fn overridden(mut self, overrides: &ImageOverrides) -> Self {
        for new in &overrides.vector.images {
            match self.images.iter_mut().find(|old| old.stands_for(new)) {
                Some(old) => {
                    let (repository, tag) = match old.ref_.as_deref().map(repository_and_tag) {
                        Some((repository, tag)) => (Some(repository.to_owned()), Some(tag.to_owned())),
                        None => (old.repository.take(), old.tag.take()),
                    };
                    *old = new.clone();
                    (old.repository, old.tag) =
                        (old.repository.take().or(repository), old.tag.take().or(tag));
                }
                None if new.ref_.is_some() || new.repository.is_some() => self.images.push(new.clone()),
                // It amends an image of some other extension.
                None => {}
            }
        }
        self
    }

    /// The best entry of each name. Of two that fit equally, the first.
    pub(super) fn resolve(
        &self,
        version: &Version,
        architecture: &str,
    ) -> Result<BTreeMap<String, String>, String> {
        let mut best = BTreeMap::<&str, (u8, &Source)>::new();
        for source in &self.images {
            let runs = source.architectures.iter().any(|it| it == architecture);
            let fits = fit(source.runtime_version.as_ref(), version)
                .zip(fit(source.target_version.as_ref(), version));
            let Some((runtime, target)) = fits.filter(|_| runs || source.architectures.is_empty()) else {
                continue;
            };
            let score = 2 * (runtime + target) + u8::from(runs);
            if best.get(&*source.name).is_none_or(|(other, _)| score > *other) {
                best.insert(&source.name, (score, source));
            }
        }
        best.into_iter().map(|(name, (_, source))| Ok((name.into(), source.reference(version)?))).collect()
    }
}

/// A member's own choice of images, such as those of a mirror.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ImageOverrides {
    vector: Vector,
    components: Vec<Component>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Component {
    name: String,
    image_vector_overwrite: String,
}

impl ImageOverrides {
    /// Lays the `images` of this file over those of every extension.
    pub fn images(mut self, text: &str) -> Result<Self, Mistake> {
        self.vector = config::read(text)?;
        Ok(self)
    }

    /// Hands each of this file's `components` to the extension of its name.
    pub fn components(mut self, text: &str) -> Result<Self, Mistake> {
        #[derive(Deserialize)]
        struct File {
            components: Vec<Component>,
        }
        self.components = config::read::<File>(text)?.components;
        Ok(self)
    }

    pub(crate) fn of_component(&self, name: &str) -> Option<&str> {
        self.components.iter().find(|it| it.name == name).map(|it| &*it.image_vector_overwrite)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn resolved(own: &str, overrides: &str) -> Vec<String> {
        let own: Vector = config::read(&format!("images: [{own}]")).unwrap();
        let overrides = ImageOverrides::default().images(&format!("images: [{overrides}]")).unwrap();
        own.overridden(&overrides).resolve(&Version::new(1, 34, 3), "amd64").unwrap().into_values().collect()
    }

    #[test]
    fn a_partial_override_touches_only_the_extensions_that_have_its_image() {
        let partial = "{name: hello, tag: '8'}";
        assert_eq!(resolved("{name: hello, repository: origin, tag: '7'}", partial), ["origin:8"]);
        assert_eq!(resolved("{name: other, ref: 'other:1'}", partial), ["other:1"]);
    }

    #[test]
    fn an_override_inherits_from_a_ref() {
        for (whole, change, expected) in [
            ("origin/a:7", "repository: mirror/a", "mirror/a:7"),
            ("origin:5000/a", "repository: mirror/a", "mirror/a:latest"),
            ("origin/a@sha256:abc", "repository: mirror/a", "mirror/a@sha256:abc"),
            ("origin/a:7@sha256:abc", "repository: mirror/a", "mirror/a:7@sha256:abc"),
            ("origin:5000/a:7@sha256:abc", "tag: '8'", "origin:5000/a:8"),
            ("origin/a:7", "ref: 'b:1'", "b:1"),
        ] {
            let (own, overrides) = (format!("{{name: a, ref: '{whole}'}}"), format!("{{name: a, {change}}}"));
            assert_eq!(resolved(&own, &overrides), [expected]);
        }
    }

    proptest! {
        #[test]
        fn a_constraint_prints_as_one_that_fits_the_same_versions(
            text in r"(([<>=~^]{0,2} ?v?1(\.([0-3x*]|[0-9]{20})){0,2}(-0)?)(, | | \|\| |é)?){1,3}",
            (minor, patch) in (0..4_u64, 0..4_u64),
        ) {
            if let Ok(read) = Constraint::try_from(text) {
                let printed = read.0.iter().map(ToString::to_string).collect::<Vec<_>>().join("||");
                let version = Version::new(1, minor, patch);
                prop_assert_eq!(fit(Some(&printed.try_into().unwrap()), &version), fit(Some(&read), &version));
            }
        }
    }
}
