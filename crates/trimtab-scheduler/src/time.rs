//! The time that the core is told. It reads no clock of its own.

use std::{ops::Add, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

/// Milliseconds since the epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    pub const LONG_AGO: Self = Self(i64::MIN);

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(delay.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self(time.as_millisecond())
    }
}

/// Reads a Kubernetes timestamp.
impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::<Timestamp>::deserialize(deserializer)?.map(Self::from).unwrap_or_default())
    }
}

/// The pause after that many failures in a row: 1 s, doubling up to about a minute.
pub fn backoff(failures: u8) -> Duration {
    trimtab::util::backoff(Duration::from_secs(1), failures.into(), Duration::from_secs(64))
}
