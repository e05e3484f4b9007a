//! The line: the order of the groups that do not fit, when each should start, and the room that the first reserve.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{
    Blocked, Candidate, Group, Holder, Reservation, Right, State, Txn, Waiter,
    forecast::{self, End, Forecast},
    group,
};
use crate::{
    time::Time,
    wait_reason::PlaceInLine,
    work::{self, Meter},
};

/// The most groups that reserve room. Each more protects one more large gang, and keeps more room idle.
const RESERVATIONS: usize = 8;
/// The most groups that get an expected start, if the work allows.
const FORECASTS: usize = 64;
const MOST_WORK: u64 = 2 * work::STEP;

#[derive(Default)]
pub struct LinePlan {
    pub first: Option<Waiter>,
    pub places: BTreeMap<Waiter, PlaceInLine>,
    pub reservations: BTreeMap<Holder, Reservation>,
}

struct Entry {
    waiter: Waiter,
    pod: Candidate,
    blocked: Blocked,
    is_mending: bool,
    /// As `root` sees it, and as its own queue does.
    priority: [i64; 2],
    created: Time,
}

fn entries(state: &State) -> impl Iterator<Item = Entry> {
    let entry = |waiter, bucket, blocked, created: Option<Time>| {
        work::spend(20);
        let bucket = &state.backlog[bucket];
        let (&(oldest, _), &pod) = bucket.pods.first_key_value()?;
        let leaf = state.queues.apps[bucket.app].queue;
        let own = if state.queues.all[leaf].policy.priority_first { bucket.priority.into() } else { 0 };
        let outer = state.queues.path(leaf).fold(own, |priority, (_, queue)| queue.order_priority(priority));
        let is_mending = bucket.gang.is_some_and(|it| state.gangs.mending.contains(&it));
        let (pod, created) = (state.candidate(pod)?, created.unwrap_or(oldest));
        Some(Entry { waiter, pod, blocked, is_mending, priority: [outer, own], created })
    };
    let gangs = state.gangs.iter().filter_map(move |(id, gang)| {
        entry(Waiter::Gang(id), *gang.buckets.least()?, gang.blocked?, Some(gang.created))
    });
    let buckets = state.backlog.buckets().filter(|(_, it)| it.is_in_line);
    gangs.chain(buckets.filter_map(move |(id, _)| entry(Waiter::Pods(id), id, Blocked::Nodes, None)))
}

/// Gangs that are being mended come first, and then priorities decide. Among equals the queues take turns, the one with
/// the least share first. The first keeps its place, unless one outranks it.
fn sorted(state: &State) -> Vec<Entry> {
    let (queues, mut entries) = (&state.queues, entries(state).collect::<Vec<_>>());
    let leaf = |it: &Entry| queues.apps[it.pod.app].queue;
    let is_first = |it: &Entry| state.line.first == Some(it.waiter);
    entries.sort_by_cached_key(|it| {
        (leaf(it), Reverse(it.priority), !is_first(it), queues.app_share(it.pod.app), it.created, it.waiter)
    });
    let (mut shares, mut keys) = (HashMap::default(), HashMap::default());
    for turns in entries.chunk_by(|a, b| leaf(a) == leaf(b) && a.priority[0] == b.priority[0]) {
        shares.entry(leaf(&turns[0])).or_insert_with(|| {
            let path =
                queues.path(leaf(&turns[0])).filter_map(|(id, it)| Some(queues.queue_share(id, it.parent?)));
            path.collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>()
        });
        keys.extend(turns.iter().enumerate().map(|(turn, it)| (it.pod.pod, turn)));
    }
    entries.sort_by_cached_key(|it| {
        let (turn, share) = (keys[&it.pod.pod], &shares[&leaf(it)]);
        (!it.is_mending, Reverse(it.priority[0]), turn, !is_first(it), share, it.created)
    });
    entries
}

pub fn plan(mut txn: Txn<'_>) -> LinePlan {
    let (mut plan, mut forecast, entries) = (LinePlan::default(), Forecast::default(), sorted(&txn));
    let (meter, mut reserved_nodes, mut hopeless) = (Meter::start(), BTreeSet::new(), BTreeSet::new());
    for Entry { waiter, pod, blocked, is_mending, .. } in entries {
        let holder = txn.contender(pod, Right::None).holder;
        let place = plan.places.len() + 1;
        if hopeless.contains(&holder) {
            continue;
        }
        if place > FORECASTS || meter.spent() > MOST_WORK {
            plan.places.insert(waiter, PlaceInLine { place, expected_start: None });
            continue;
        }
        let members = match waiter {
            Waiter::Gang(id) => txn.gangs.need(id).and_then(|need| group::select(&txn, id, &need.ok()?)),
            Waiter::Pods(_) => None,
        };
        let group = match (waiter, &members) {
            (Waiter::Pods(_), _) => Some(Group::lone(&pod)),
            (_, members) => members.as_deref().and_then(Group::whole),
        };
        let Some((group, booking)) = group.and_then(|it| Some((it, forecast.find(&mut txn, it, blocked)?)))
        else {
            hopeless.insert(holder);
            continue;
        };
        forecast.book(&txn, group, &booking);
        let expected_start = match booking.wait.end {
            End::At(start) if start > txn.now => {
                Timestamp::from_second(start.0.saturating_add(999) / 1000).ok()
            }
            _ => None,
        };
        plan.places.insert(waiter, PlaceInLine { place, expected_start });
        plan.first.get_or_insert(waiter);
        if plan.reservations.len() == RESERVATIONS || plan.reservations.contains_key(&holder) {
            continue;
        }
        // While its queue has no room, nodes that waited for it would stay idle for nothing.
        let mut nodes = forecast::by_node(&txn, if blocked == Blocked::Nodes { &booking.pods } else { &[] });
        // After the first, they keep to half of the nodes. The other half always follows the order of the queues.
        let more = nodes.keys().filter(|it| !reserved_nodes.contains(*it)).count();
        if more > 0
            && !reserved_nodes.is_empty()
            && reserved_nodes.len() + more > txn.cluster.nodes.len().div_ceil(2)
        {
            nodes.clear();
        }
        reserved_nodes.extend(nodes.keys().copied());
        let queue = txn.queues.apps[pod.app].queue;
        let reservation = Reservation {
            pod: Some(pod.pod),
            rank: if is_mending { 0 } else { plan.reservations.len() + 1 },
            priority: group.priority(&txn),
            queue,
            is_tenant: txn.queues.all[queue].tenant.is_some(),
            until: booking.wait.at_least,
            nodes: nodes.into_iter().collect(),
            in_queues: group.whole.map(|_| group.request(&txn).into_owned()).unwrap_or_default(),
            claims: group.claims(&txn).unwrap_or_default(),
        };
        plan.reservations.insert(holder, reservation);
    }
    plan
}
