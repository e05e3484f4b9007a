//! Gives the console and the metrics the ports that they had on the last run, so that bookmarks and scrapers keep working.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    path::Path,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const FILE: &str = "trimtab-ports";

/// Zero is none.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Ports {
    pub console: u16,
    pub metrics: u16,
}

impl Ports {
    /// A file that is missing or damaged costs only the old ports.
    pub fn of_last_run(dir: &Path) -> Self {
        fs::read(dir.join(FILE)).ok().and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default()
    }

    pub fn store(self, dir: &Path) -> Result<()> {
        let path = dir.join(FILE);
        fs::write(&path, serde_json::to_vec(&self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// An address whose port, if it is the last run's, is kept from the control plane and others until it is needed.
pub struct Held {
    address: SocketAddr,
    _listener: Option<TcpListener>,
}

impl Held {
    /// `asked`, or if that leaves the port to us, with the `last` one where that is free.
    pub fn new(asked: SocketAddr, last: u16) -> Self {
        let again = SocketAddr::new(asked.ip(), last);
        let listener = (asked.port() == 0).then(|| TcpListener::bind(again).ok()).flatten();
        Self { address: if listener.is_some() { again } else { asked }, _listener: listener }
    }

    pub fn release(self) -> SocketAddr {
        self.address
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_given_wins_and_one_that_is_taken_is_not_chosen() {
        let any = SocketAddr::from(([127, 0, 0, 1], 0));
        let holder = TcpListener::bind(any).unwrap();
        let taken = holder.local_addr().unwrap();
        let choose = |asked, last| Held::new(asked, last).release();
        assert_eq!([choose(any, taken.port()), choose(taken, 0), choose(any, 0)], [any, taken, any]);
    }
}
