//! What `trimtab queues` and `trimtab usage` ask the leader, and its answers. Each is computed without I/O.

mod proposal;
mod queues;
mod usage;
mod what_if;

pub(crate) use self::{
    proposal::{Change, Setting},
    what_if::try_out,
};
pub use self::{
    proposal::{Proposal, ProposalFile},
    queues::{Figures, QueueReport, QueuesReport},
    usage::{Grouping, UsageQuery, UsageReport, UsageRow},
    what_if::{Effect, Outcome, WhatIfReport},
};

/// `GET` gives a [`QueuesReport`].
pub const QUEUES_PATH: &str = "/ws/v1/reports/queues";
/// `POST` a [`UsageQuery`] for a [`UsageReport`].
pub const USAGE_PATH: &str = "/ws/v1/reports/usage";
/// `POST` a [`Proposal`] for a [`WhatIfReport`].
pub const WHAT_IF_PATH: &str = "/ws/v1/reports/what-if";
