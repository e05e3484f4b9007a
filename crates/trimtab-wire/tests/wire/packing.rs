//! Packed objects come back whole, and their memory follows the live set.

use proptest::collection::vec;
use proptest::prelude::*;
use trimtab_wire::{Packed, Packer};

/// Bytes that do not compress, the same for the same seed.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// 1,000 bytes that the kind shares, 1,000 that the owner's objects share, and 100 of its own.
fn object(owner: u64, own: u64) -> Vec<u8> {
    [noise(0, 1000), noise(1 << 32 | owner, 1000), noise(2 << 32 | own, 100)].concat()
}

fn heap(objects: &[Packed]) -> usize {
    objects.iter().map(Packed::heap_bytes).sum()
}

fn unpacked(packed: &Packed) -> Vec<u8> {
    packed.with_bytes(<[u8]>::to_vec).unwrap()
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn objects_come_back_whole_after_any_churn(
        steps in vec((0..40usize, 0..4u64, prop_oneof![9 => Just(2100), 3 => 0..2100usize, 1 => 65_000..66_000usize, 1 => 66_000..200_000usize]), 1..120),
        shared in prop::bool::weighted(0.9),
    ) {
        let mut packer = if shared { Packer::new() } else { Packer::unshared() };
        let mut live = std::collections::BTreeMap::new();
        for (version, (slot, owner, length)) in (0..).zip(steps) {
            let mut bytes = object(owner, version);
            bytes.resize(length, 7);
            let owner = (owner > 0).then(|| owner.to_string());
            live.insert(slot, (packer.pack(&bytes, owner.as_deref()), bytes));
        }
        drop(packer);
        for (packed, bytes) in live.values() {
            prop_assert_eq!(&unpacked(packed), bytes);
        }
    }
}

#[test]
fn a_read_may_unpack_another_object() {
    let mut packer = Packer::new();
    let [a, b] = [1, 2].map(|own| Packer::pack(&mut packer, &object(own, own), None));
    let c = packer.pack(&object(3, 3), None);
    let read = b.with_bytes(|outer| (unpacked(&a), unpacked(&c), outer.to_vec())).unwrap();
    assert_eq!(read, (object(1, 1), object(3, 3), object(2, 2)));
}

#[test]
fn memory_follows_the_live_set_while_owners_come_and_go() {
    let mut packer = Packer::new();
    let mut pack = |round: u64, i: u64| {
        let owner = round * 100 + i % 20;
        packer.pack(&object(owner, round * 1000 + i), Some(&owner.to_string()))
    };
    let mut live: Vec<_> = (0..200).map(|i| pack(0, i)).collect();
    let at_first = heap(&live);
    assert!(at_first < 200 * 300, "siblings share their owner's part: {at_first}");
    for round in 1..=10 {
        for (i, slot) in (0..).zip(&mut live) {
            *slot = pack(round, i);
        }
    }
    assert!(heap(&live) < at_first * 11 / 10, "{} after {at_first}", heap(&live));
    assert_eq!(format!("{packer:?}"), "Packer { owners: 20, .. }");
    live.clear();
    assert_eq!(format!("{packer:?}"), "Packer { owners: 0, .. }");
}

#[test]
fn an_only_child_is_stored_once_however_often_it_changes() {
    let mut packer = Packer::new();
    let mut pack = |owner: u64, version: u64| {
        packer.pack(&object(owner, owner * 100 + version), Some(&owner.to_string()))
    };
    let mut live: Vec<_> = (0..50).map(|owner| pack(owner, 0)).collect();
    let at_first = heap(&live);
    for (owner, slot) in (0..).zip(&mut live) {
        for version in 1..12 {
            *slot = pack(owner, version);
        }
    }
    assert!(heap(&live) < at_first * 105 / 100, "{} after {at_first}", heap(&live));

    let siblings: Vec<_> = (20..24).map(|version| pack(7, version)).collect();
    assert!(siblings[3].heap_bytes() < at_first / 100, "later siblings share a base again");
}

#[test]
fn a_poor_first_object_does_not_stay_the_kinds_base() {
    let mut packer = Packer::new();
    let _odd_one = packer.pack(&noise(99, 2000), None);
    let objects: Vec<_> = (0..100).map(|i| packer.pack(&object(i, i), None)).collect();
    assert!(objects[1].heap_bytes() > 2100 && objects[99].heap_bytes() < 1300);
}

#[test]
fn an_owners_base_gives_way_when_its_siblings_outgrow_it() {
    let mut packer = Packer::new();
    let _pending = packer.pack(&object(1, 0)[..1500], Some("one"));
    let running: Vec<_> = (1..=10).map(|own| packer.pack(&object(1, own), Some("one"))).collect();
    assert!(running[9].heap_bytes() < 400, "{}", running[9].heap_bytes());
}

#[test]
fn siblings_that_start_one_by_one_share_a_base() {
    let mut packer = Packer::new();
    let _kinds_base = packer.pack(&object(9, 9), None);
    let mut start = |own| {
        let _pending = packer.pack(&object(1, own)[..1500], Some("one"));
        packer.pack(&object(1, own), Some("one"))
    };
    let running: Vec<_> = (0..10).map(&mut start).collect();
    assert!(heap(&running) < 10 * 400, "{}", heap(&running));
}

#[test]
fn a_secrets_size_tells_nothing_of_another() {
    let mut packer = Packer::unshared();
    let twins = [0, 1].map(|_| packer.pack(&object(1, 1), Some("one")));
    assert!(twins.iter().all(|twin| twin.heap_bytes() > 2100));
}

#[test]
fn copies_of_a_large_object_are_stored_once_and_freed_with_the_last() {
    let text = |seed| {
        (0..30_000).flat_map(|line| format!("setting-{seed}-{line}: enabled\n").into_bytes()).collect()
    };
    for (body, most) in [(noise(1, 900 << 10), 900 << 10), (text(1), 300 << 10)] {
        let mut packer = Packer::unshared();
        let copy = |own: u64| [noise(own, 200 + usize::try_from(own).unwrap()), body.clone()].concat();
        let mut copies: Vec<_> = (0..50).map(|own| packer.pack(&copy(own), None)).collect();
        assert!(heap(&copies) < most + 50 * (34 << 10), "{}", heap(&copies));
        copies.drain(..49);
        assert!(unpacked(&copies[0]) == copy(49));
        copies.clear();
        assert_eq!(format!("{packer:?}"), "Packer { owners: 0, .. }");
    }
}
