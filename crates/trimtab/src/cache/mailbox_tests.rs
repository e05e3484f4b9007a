use std::collections::BTreeMap;

use super::*;
use crate::{
    Event,
    cache::{Partition, Slot, events::expand, store::Store},
};

fn slot(name: u32, uid: u64, version: u64) -> Slot {
    Slot {
        entry: Entry::sample(&Key::new("a", &name.to_string()), &uid.to_string(), version),
        indexed: [].into(),
    }
}

fn events(pending: Pending, passes: impl Fn(&crate::Cached<()>) -> bool) -> VecDeque<Event<()>> {
    let mut events = VecDeque::new();
    expand(pending, passes, &mut events);
    events
}

#[test]
fn however_seldom_a_filtered_subscriber_looks_its_events_replay_to_the_store() {
    let passes = |object: &crate::Cached<()>| !object.resource_version().ends_with(['0', '5']);
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut store, mut mailbox, mut world) = (Store::default(), Mailbox::default(), BTreeMap::new());
        for version in 1..=100 {
            let name = random.u32(0..5);
            let mut object = |name| slot(name, random.u64(0..2), version);
            let (one, listed) = (object(name), (0..3).map(object).collect());
            let post = &mut |change| mailbox.post(change);
            match random.u8(0..10) {
                0 => store.replace(&Partition::all(), listed, false, post),
                1..=3 => store.remove(&one.entry.key.clone(), Some(one.entry), false, post),
                _ => store.put(one, false, post),
            }
            let looks = if version == 100 { usize::MAX } else { random.usize(0..8).saturating_sub(5) };
            for event in
                std::iter::from_fn(|| mailbox.take()).take(looks).flat_map(|pending| events(pending, passes))
            {
                let (key, entry) = (event.object().key().clone(), Arc::as_ptr(&event.object().entry));
                let follows = match &event {
                    Event::Added(new) => world.insert(key, (entry, new.clone())).is_none(),
                    Event::Updated { old, new } => {
                        let known = world.insert(key, (entry, new.clone()));
                        known.is_some_and(|(known, _)| known == Arc::as_ptr(&old.entry))
                            && old.uid() == new.uid()
                    }
                    _ => world.remove(&key).is_some(),
                };
                assert!(follows, "seed {seed}: {event:?}");
            }
        }
        let shown = store.entries(None).filter(|entry| passes(&crate::Cached::new(Arc::clone(entry))));
        let shown: BTreeMap<_, _> = shown.map(|entry| (entry.key.clone(), Arc::as_ptr(entry))).collect();
        assert_eq!(
            world.into_iter().map(|(key, (entry, _))| (key, entry)).collect::<BTreeMap<_, _>>(),
            shown,
            "seed {seed}"
        );
    }
}

#[test]
fn a_stalled_subscriber_holds_a_bounded_number_of_objects_that_came_and_went() {
    let (mut store, mut mailbox) = (Store::default(), Mailbox::default());
    for name in 0..35_000 {
        let object = slot(name, 1, 1);
        let key = object.entry.key.clone();
        store.put(object, false, &mut |change| mailbox.post(change));
        store.remove(&key, None, false, &mut |change| mailbox.post(change));
        assert!(
            mailbox.pending.len() <= MAX_UNSEEN_DELETIONS && mailbox.order.len() <= 2 * MAX_UNSEEN_DELETIONS
        );
    }
    assert_eq!(std::iter::from_fn(|| mailbox.take()).count(), MAX_UNSEEN_DELETIONS);
    assert_eq!((mailbox.order.capacity(), mailbox.unseen_deletions), (0, 0));
}
