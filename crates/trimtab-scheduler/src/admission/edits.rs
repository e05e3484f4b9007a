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
        Ok(config) => config.warnings.iter().map(ToString::to_string).collect(),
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
