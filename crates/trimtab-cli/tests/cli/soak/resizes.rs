//! Pods that are resized in place, up and then down.
//!
//! They are never scheduled: simulated nodes do not resize.

use fastrand::Rng;

use super::{api::Kind, load, moves::MOVERS, sent::Request, site::Site};

pub const UP: &str = "pods resized up";
pub const DOWN: &str = "pods resized down";
const SMALL: u64 = 500;

/// Until the site winds down.
pub async fn keep_resizing(site: &Site, mut rng: Rng) {
    let mut serial = 0;
    while site.goes_on_after(rng.u64(500..1_500)).await {
        serial += 1;
        let namespace = rng.choice(["red-b", "red-a-x", "blue-a", MOVERS[0]]).unwrap();
        let place = Kind::Pod.at(namespace, &format!("resized-{serial}"));
        let Some(place) = load::submit(site, place, load::unscheduled_pod(SMALL)).await else { continue };
        let large = SMALL * rng.u64(2..=3);
        site.sent.note(&place.name, Request::Resize(large));
        match site.api.resize(&place, large).await {
            Ok(()) => {
                site.tally.count(UP);
                site.goes_on_after(rng.u64(500..1_500)).await;
                site.tally.add(DOWN, usize::from(site.api.resize(&place, SMALL).await.is_ok()));
            }
            Err(refusal) if refusal.contains("exceeded") => site.tally.count("resizes refused by a quota"),
            Err(_) => site.tally.count("resizes that met a fault"),
        }
        site.goes_on_after(rng.u64(500..1_500)).await;
        site.remove(&place).await;
    }
}
