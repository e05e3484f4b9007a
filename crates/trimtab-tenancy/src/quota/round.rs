//! One round of decisions: the jobs that are waiting, and what must be read or written before the answers hold.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::allowance::{Grant, Holder};
use super::decide::{Batch, Decision, Increase};
use super::ledger::{Entry, Ledger, Write};
use crate::model::{Model, Name};

pub(crate) enum Job {
    Decide { increase: Arc<Increase>, patient: bool },
    Announce { write: Write, namespaces: Vec<Name> },
}

/// The announced changes that the model does not show, in the trees of these jobs.
pub(crate) fn unseen_changes(model: &Model, ledger: &mut Ledger, jobs: &[Job]) -> Vec<Entry> {
    let root = |namespace: &str| model.forest.ancestry(namespace).last().map(|root| &root.name);
    let roots: HashSet<_> = jobs
        .iter()
        .filter_map(|job| match job {
            Job::Decide { increase, .. } => root(&increase.write.namespace),
            Job::Announce { .. } => None,
        })
        .collect();
    ledger.retire(model);
    ledger.changes(|namespace| root(namespace).is_some_and(|root| roots.contains(root)))
}

/// What a batch needs before its decisions hold.
pub(crate) enum Next {
    Nothing,
    /// They reserve nothing, so no swap would show that they came from the present ledger.
    Read,
    Swap {
        ledger: Ledger,
        admitted: Vec<Entry>,
        grant: Grant,
    },
}

/// Decides by a ledger to which our allowances have been given back. With no jobs, that is all that is written.
pub(crate) fn decide(
    model: &Model,
    ledger: Ledger,
    holder: &mut Holder,
    jobs: &[Job],
    is_current: bool,
    now: Instant,
) -> (Vec<Decision>, Next) {
    let serial = ledger.serial;
    let mut batch = Batch::new(model, ledger);
    let decisions = jobs.iter().map(|job| match job {
        Job::Decide { increase, patient } => batch.decide(increase, *patient),
        Job::Announce { write, namespaces } => batch.announce(write, namespaces),
    });
    let decisions: Vec<_> = decisions.collect();
    let admitted: Vec<_> = batch.ledger.entries.iter().filter(|it| it.serial > serial).cloned().collect();
    let answers = decisions.iter().filter(|it| !matches!(it, Decision::Wait(_) | Decision::Disputed)).count();
    let holds = !jobs.is_empty() && (is_current || answers == admitted.len());
    if holds && (admitted.is_empty() || holder.take(model, &admitted, now)) {
        holder.admitted(model, &admitted, now);
        return (decisions, Next::Nothing);
    }
    if admitted.is_empty() && !jobs.is_empty() {
        return (decisions, Next::Read);
    }
    holder.stop_taking();
    let grant = if jobs.is_empty() { Grant::default() } else { holder.ask(&mut batch, now) };
    batch.ledger.require_trees(model);
    (decisions, Next::Swap { ledger: batch.ledger, admitted, grant })
}
