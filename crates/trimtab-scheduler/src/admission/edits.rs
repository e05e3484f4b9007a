//! Whether an edit of one of the two ConfigMaps may be stored.

use k8s_openapi::api::core::v1::ConfigMap;

use crate::config::{Config, MAPS, Problem};

/// The API server cuts warnings off at 4 KiB in all.
const MAX_WARNINGS: usize = 16;

/// The warnings for an edit of `MAPS[edited]`, or why it is refused.
pub(super) fn validate(
    edited: usize,
    new: &ConfigMap,
    old: Option<&ConfigMap>,
    other: Option<&ConfigMap>,
) -> Result<Vec<String>, Problem> {
    // Labels and finalizers can be changed whatever the data says.
    if old.is_some_and(|old| (&old.data, &old.binary_data) == (&new.data, &new.binary_data)) {
        return Ok(Vec::new());
    }
    let merged = |this, other| {
        if edited == 0 { Config::from_maps(this, other) } else { Config::from_maps(other, this) }
    };
    let mut warnings = match merged(Some(new), other) {
        Ok(config) => {
            let stored = config.tolerated().next().and_then(|_| merged(old, other).ok());
            if let Some(problem) =
                config.added_mistakes(stored.as_ref()).find(|it| it.map == Some(MAPS[edited]))
            {
                return Err(problem.clone());
            }
            config.warnings.iter().map(ToString::to_string).collect()
        }
        // When both are wrong, one must be fixed first.
        Err(theirs) if theirs.map != Some(MAPS[edited]) && merged(old, other).is_err() => {
            merged(Some(new), None)?;
            vec![format!("this does not take effect until another mistake is fixed: {theirs}")]
        }
        Err(problem) => return Err(problem),
    };
    if warnings.len() > MAX_WARNINGS {
        let more = warnings.split_off(MAX_WARNINGS).len();
        warnings.push(format!("and {more} more, which `trimtab check` lists"));
    }
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_that_an_earlier_release_accepted_is_refused_only_when_it_is_new() {
        let map = |comment: &str, user: &str| {
            let limit = format!("{{users: [{user}], maxapplications: 1}}");
            let text = format!(
                "{comment}partitions: [{{queues: [{{name: a, submitacl: '*', limits: [{limit}]}}]}}]"
            );
            ConfigMap { data: Some([("queues.yaml".into(), text)].into()), ..ConfigMap::default() }
        };
        let (good, bad) = (map("", "ann"), map("", "ann ben"));
        for old in [None, Some(&good)] {
            assert!(validate(1, &bad, old, None).unwrap_err().cause.contains("ann ben"));
        }
        let warnings = validate(1, &map("# Edited.\n", "ann ben"), Some(&bad), None).unwrap();
        assert!(warnings.len() == 1 && warnings[0].contains("line 2: \"ann ben\""), "{warnings:?}");
    }
}
