//! The objects that tenants have made and not deleted, with the namespaces and copies that came of them.
//! Each must stay, under the uid that it first had.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    api::{Kind, Place},
    moves::MOVERS,
    site::Site,
};

pub const COPIES: &str = "copies made";
pub const INHERITED_FROM: &str = "hnc.x-k8s.io/inherited-from";
const KINDS: [Kind; 6] = [
    Kind::Namespace,
    Kind::SubnamespaceAnchor,
    Kind::HierarchicalResourceQuota,
    Kind::ConfigMap,
    Kind::Pod,
    Kind::FlinkDeployment,
];
const ROUND: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Keep(Mutex<Held>);

#[derive(Default)]
struct Held {
    uids: BTreeMap<Place, String>,
    /// Names that have been given up, and are never used again. A copy has the name of its source, and a
    /// subnamespace that of its anchor.
    released: BTreeSet<String>,
}

impl Keep {
    /// Returns whether it is new.
    pub fn hold(&self, place: &Place, uid: String) -> bool {
        let Held { uids, released } = &mut *self.0.lock();
        let is_new = !(uids.contains_key(place)
            || released.contains(&place.name)
            || released.contains(&place.namespace));
        uids.extend(is_new.then(|| (place.clone(), uid)));
        is_new
    }

    /// Also lets go of all that goes with it.
    pub fn release(&self, Place { name, .. }: &Place) {
        let Held { uids, released } = &mut *self.0.lock();
        released.insert(name.clone());
        uids.retain(|it, _| it.name != *name && it.namespace != *name);
    }

    pub fn places(&self, kind: Kind) -> Vec<Place> {
        self.0.lock().uids.keys().filter(|it| it.kind == kind).cloned().collect()
    }

    /// Never returns. A loss cannot hide between two rounds, since a uid does not come back.
    pub async fn patrol(&self, site: &Site) {
        loop {
            for kind in KINDS {
                // It fails whenever the API server does.
                let _ = self.inspect(site, kind).await;
            }
            sleep(ROUND).await;
        }
    }

    pub async fn inspect_all(&self, site: &Site) -> Result<(), String> {
        for kind in KINDS {
            self.inspect(site, kind).await?;
        }
        Ok(())
    }

    async fn inspect(&self, site: &Site, kind: Kind) -> Result<(), String> {
        let (before, mut found) = (self.places(kind), BTreeMap::new());
        for object in site.api.metadata(kind).await?.into_iter().filter(|it| it.deletion_timestamp.is_none())
        {
            let place = kind.at(&object.namespace.unwrap_or_default(), &object.name.unwrap());
            let (uid, is_copy) =
                (object.uid.unwrap(), object.labels.is_some_and(|it| it.contains_key(INHERITED_FROM)));
            // A move takes copies away.
            if (is_copy && !MOVERS.contains(&&*place.namespace)) || kind == Kind::Namespace {
                let is_new = self.hold(&place, uid.clone());
                site.tally.add(COPIES, usize::from(is_new && is_copy));
            }
            found.insert(place, uid);
        }
        let uids = &mut self.0.lock().uids;
        for place in before {
            if uids.get(&place).is_some_and(|uid| found.get(&place) != Some(uid)) {
                site.tally.breach(format!("lost {place:?}"));
                uids.remove(&place);
            }
        }
        Ok(())
    }
}
