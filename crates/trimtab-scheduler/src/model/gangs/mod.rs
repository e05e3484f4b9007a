//! What is done for a gang as a whole, in whichever dialect it was declared.

pub mod quotas;
pub mod start;
pub mod upkeep;

use std::time::Duration;

/// A gang that has had no new member for this long is taken to have all that come by themselves. Until then its members
/// are not told that it is incomplete, which spares each a write.
pub const SETTLE: Duration = Duration::from_secs(1);
