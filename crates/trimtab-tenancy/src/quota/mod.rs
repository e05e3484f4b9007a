//! Exact quotas, as pure code: what objects use, what is reserved, and whether one more write fits.
//!
//! ```text
//! watches ──▶ counts ──┐
//!                      ├──▶ decide ──▶ ledger (compare-and-swap)
//! request ──▶ usage ───┘
//! ```
//!
//! No limit is passed, because:
//!
//! 1. An object counts as the larger of what the watch shows and what is reserved under its name, and every admitted
//!    increase is reserved first, alone or within an [`allowance`]. Usage falls only by the watch, so lag
//!    counts too much and never too little.
//! 2. All decisions swap one ledger, so they form one sequence, across replicas and across moves between trees.
//! 3. Whoever removes a reservation because the object is stored records that version in the ledger, and nobody
//!    decides with a watch that is behind a recorded version.
//! 4. A move or a changed limit is announced in the ledger before it is admitted. Nobody decides about that tree
//!    without either seeing it or learning from the server that it is not stored.
//! 5. When the webhook comes to cover a namespace or a resource, nobody decides about it until the API server has
//!    noticed, the requests that the webhook missed have ended, and the watch has caught up.

pub(crate) mod allowance;
pub(crate) mod decide;
#[cfg(test)]
mod device_tests;
pub(crate) mod label;
pub(crate) mod ledger;
pub(crate) mod round;
#[cfg(test)]
mod stored_tests;
pub(crate) mod tally;
#[cfg(test)]
mod tests;
