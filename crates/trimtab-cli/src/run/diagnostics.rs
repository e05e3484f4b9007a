//! A manager's diagnostics as JSON.

use serde_json::{Value, json};
use trimtab::{ControllerStatus, InformerStatus, KeyStatus, Outcome, Run};

pub fn informer(it: &InformerStatus) -> Value {
    json!({
        "cluster": it.cluster,
        "resource": it.resource.to_string(),
        "selection": it.selection,
        "objects": it.objects,
        "synced": it.synced,
        "absent": it.absent,
        "ageSeconds": it.age.map(|age| age.as_secs_f64()),
        "stale": it.stale,
        "error": it.error.as_ref().map(ToString::to_string),
        "relists": it.relists,
        "undecodable": it.undecodable.iter().map(ToString::to_string).collect::<Value>(),
    })
}

pub fn controller(it: &ControllerStatus) -> Value {
    json!({
        "name": it.name,
        "workers": it.workers,
        "running": it.running,
        "depth": it.depth,
        "runs": it.runs,
        "failures": it.failures,
        "longestRunSeconds": it.longest_run.as_secs_f64(),
    })
}

pub fn key_status(it: &KeyStatus) -> Value {
    json!({
        "controller": it.controller,
        "runningSeconds": it.running.map(|time| time.as_secs_f64()),
        "nextRunSeconds": it.next_run.map(|time| time.as_secs_f64()),
        "runs": it.runs.iter().map(run).collect::<Value>(),
    })
}

fn run(it: &Run) -> Value {
    let (outcome, error) = match &it.outcome {
        Outcome::Done => ("Done", None),
        Outcome::Requeued(_) => ("Requeued", None),
        Outcome::Failed(error) => ("Failed", Some(error)),
        Outcome::FailedForGood(error) => ("FailedForGood", Some(error)),
        Outcome::Panicked => ("Panicked", None),
        Outcome::TimedOut => ("TimedOut", None),
        _ => ("Unknown", None),
    };
    json!({
        "causes": it.causes.iter().map(ToString::to_string).collect::<Value>(),
        "ended": it.ended,
        "durationSeconds": it.duration.as_secs_f64(),
        "outcome": outcome,
        "error": error,
    })
}
