//! When and where a group will fit, if running pods end when they say and the groups ahead of it start first.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashMap;
use itertools::Either;

use super::{Blocked, Candidate, Group, Node, NodeId, PodId, QueueId, Right, State, Txn, topology};
use crate::{
    amounts::{Amount, Amounts, Resource, saturate},
    time::Time,
    work,
};

/// A lone pod settles for the best of this many nodes on which it waits for only one other.
const ENOUGH: usize = 128;

/// When room will be free.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    At(Time),
    /// When pods end that state no run time, or that have passed it.
    Unknown,
    /// When services are deleted.
    Distant,
}

const NOW: End = End::At(Time::LONG_AGO);

/// When a group, or one pod of it, can start. The least is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub end: End,
    /// How many pods must end first, and how much is lacking now, in 1,024ths of the request.
    pods: usize,
    lacking: i64,
    /// It cannot start before this, whenever those end that state no time.
    pub at_least: Time,
}

impl Wait {
    const NONE: Self = Self { end: NOW, pods: 0, lacking: 0, at_least: Time::LONG_AGO };

    fn and(self, other: Self) -> Self {
        Self { at_least: self.at_least.max(other.at_least), ..self.max(other) }
    }
}

pub struct Booking {
    pub wait: Wait,
    pub pods: Vec<(Candidate, NodeId)>,
}

/// What the groups that were booked will take.
#[derive(Default)]
pub struct Forecast {
    on_nodes: HashMap<NodeId, Vec<(End, Amounts)>>,
    in_queues: Vec<(QueueId, End, Amounts)>,
}

fn end_of(state: &State, id: PodId) -> End {
    let Some(member) = &state.pods[id].member else { return End::Distant };
    let start = state.history.allocation(id).map_or(state.now, |it| it.at);
    match member.lifetime.end(start) {
        Some(end) if end > state.now => End::At(end),
        _ if state.is_leaving(id) || state.has_overstayed(id) => NOW,
        None if member.lifetime.is_service => End::Distant,
        _ => End::Unknown,
    }
}

/// The room of one node or queue, now and to come, in the resources of one request. It is reused, to spare allocations.
struct Timeline<'a> {
    resources: Vec<&'a Resource>,
    request: Vec<i64>,
    free: Vec<i64>,
    /// When something ends, and where its amounts begin in `released`.
    releases: Vec<(End, usize)>,
    released: Vec<i64>,
    left: Vec<i64>,
}

impl<'a> Timeline<'a> {
    fn new(request: impl Iterator<Item = (&'a Resource, Amount)>) -> Self {
        let (resources, request) = request.map(|(resource, amount)| (resource, saturate(amount))).unzip();
        Self {
            resources,
            request,
            free: Vec::new(),
            releases: Vec::new(),
            released: Vec::new(),
            left: Vec::new(),
        }
    }

    fn reset(&mut self, free: impl Fn(&Resource) -> Amount) {
        work::spend(20);
        self.free.clear();
        self.free.extend(self.resources.iter().map(|it| saturate(free(it))));
        self.releases.clear();
        self.released.clear();
    }

    fn release(&mut self, end: End, amounts: &Amounts) {
        work::spend(12);
        self.releases.push((end, self.released.len()));
        self.released.extend(self.resources.iter().map(|it| saturate(amounts.get(it))));
    }

    /// Gives, for each of up to `most` pods in turn, the latest end that it waits for and how many ends those are.
    fn walk(&mut self, most: usize, mut fits: impl FnMut(End, usize)) {
        self.left.clone_from(&self.free);
        let (mut found, mut ended) = (0, 0);
        while found < most {
            if self.left.iter().zip(&self.request).all(|(left, each)| left >= each) {
                self.left.iter_mut().zip(&self.request).for_each(|(left, each)| *left -= each);
                fits(self.releases[..ended].last().map_or(NOW, |(end, _)| *end), ended);
                found += 1;
            } else if let Some(&(_, at)) = self.releases.get(ended) {
                self.left
                    .iter_mut()
                    .zip(&self.released[at..])
                    .for_each(|(left, more)| *left = left.saturating_add(*more));
                ended += 1;
            } else {
                break;
            }
        }
    }

    /// Adds the wait for each of up to `most` pods.
    fn waits<T: Copy>(&mut self, most: usize, place: T, waits: &mut Vec<(Wait, T)>) {
        // Of those that end together, the largest in the rarest resource are counted first.
        let (released, last, first) = (&self.released, self.resources.len() - 1, waits.len());
        self.releases.sort_unstable_by_key(|&(end, at)| (end, Reverse(released[at + last]), at));
        self.walk(most, |end, pods| waits.push((Wait { end, pods, ..Wait::NONE }, place)));
        let mut waits = waits[first..].iter_mut().map(|(wait, _)| wait);
        // The least that a wait can be is that if all whose ends are unknown ended now.
        let known = self.releases.partition_point(|(end, _)| matches!(end, End::At(_)));
        self.releases[known..].iter_mut().for_each(|(end, _)| *end = NOW);
        self.releases.rotate_left(known);
        let (mut count, lacks) = (0, self.free.iter().copied().zip(self.request.clone()).collect::<Vec<_>>());
        self.walk(most, |soonest, _| {
            let Some(wait) = waits.next() else { return };
            count += 1;
            let lacking = |&(free, each): &(i64, i64)| {
                (each.saturating_mul(count).saturating_sub(free)) / (each / 1024).max(1)
                    * (1024 / each).max(1)
            };
            wait.lacking = lacks.iter().map(lacking).max().unwrap_or(0);
            if let (End::At(time), _) | (_, End::At(time)) = (wait.end, soonest) {
                wait.at_least = time;
            }
        });
    }
}

impl Forecast {
    /// `None` if the group would not fit however many pods ended.
    pub fn find(&self, txn: &mut Txn<'_>, group: Group<'_>, blocked: Blocked) -> Option<Booking> {
        let mut booking = Booking { wait: Wait::NONE, pods: Vec::new() };
        for set in topology::sets(txn, group) {
            // A lone pod looks at few nodes, so they are not listed for it.
            let domains = set.required_level().map(|_| set.required_domains(txn));
            let domains = domains.map_or(vec![None], |all| all.into_iter().map(Some).collect());
            let found = domains.into_iter().filter_map(|nodes| {
                let (mut wait, mut pods) = (Wait::NONE, booking.pods.clone());
                for run in set.runs() {
                    wait = wait.and(self.find_run(
                        txn,
                        run,
                        group.whole.is_some(),
                        nodes.as_deref(),
                        &mut pods,
                    )?);
                }
                Some((wait, pods))
            });
            let (wait, pods) = found.min_by_key(|(wait, _)| *wait)?;
            booking = Booking { wait: booking.wait.and(wait), pods };
        }
        if blocked == Blocked::Queue {
            booking.wait = booking.wait.and(self.wait_in_queues(txn, group)?);
        }
        (group.whole.is_none() || would_fit(txn, &booking.pods)).then_some(booking)
    }

    /// Adds the nodes that are soonest free for these alike pods to `chosen`. Without a domain, any node will do.
    fn find_run(
        &self,
        state: &State,
        run: &[Candidate],
        is_gang: bool,
        domain: Option<&[NodeId]>,
        chosen: &mut Vec<(Candidate, NodeId)>,
    ) -> Option<Wait> {
        let filter = state.filter_for(run[0], Right::All).ok()?;
        let mut timeline = Timeline::new(state.cluster.footprint_of(run[0].class).request.iter());
        let (most, mut slots, mut near) = (run.len().min(filter.most_on_a_node()), Vec::new(), 0);
        let own = by_node(state, chosen);
        let nodes = match domain {
            Some(nodes) => Either::Left(nodes.iter().copied()),
            None => Either::Right(state.cluster.pool(state.cluster.class(run[0].class)).nodes()),
        };
        // A gang's own members change what its neighbors allow, so those are checked once it is booked.
        for id in
            nodes.filter(|id| if is_gang { filter.reaches(*id) } else { filter.fits_apart_from_room(*id) })
        {
            self.read_node(state, id, own.get(&id), &mut timeline);
            timeline.waits(most, id, &mut slots);
            near += usize::from(slots.last().is_some_and(|(wait, node)| *node == id && wait.pods <= 1));
            if !is_gang && near == ENOUGH {
                break;
            }
        }
        slots.get(run.len() - 1)?;
        slots.select_nth_unstable(run.len() - 1);
        chosen.extend(run.iter().zip(&slots).map(|(pod, (_, node))| (*pod, *node)));
        slots[..run.len()].iter().map(|(wait, _)| *wait).reduce(Wait::and)
    }

    fn read_node(&self, state: &State, id: NodeId, own: Option<&Amounts>, timeline: &mut Timeline<'_>) {
        let node @ Node { facts, .. } = &state.cluster.nodes[id];
        let booked = self.on_nodes.get(&id).map_or(&[][..], Vec::as_slice);
        timeline.reset(|resource| {
            let taken = booked.iter().map(|(_, it)| it).chain(own).chain([&node.used]);
            facts.as_ref().map_or(0, |it| it.allocatable.get(resource))
                - taken.map(|it| it.get(resource)).sum::<Amount>()
        });
        for (pod, footprint) in node.residents.iter().map(|it| (it.pod, state.cluster.footprint(it.shape))) {
            if !footprint.fixed {
                timeline.release(end_of(state, pod), &footprint.request);
            }
        }
        for (end, amounts) in booked {
            timeline.release(*end, amounts);
        }
    }

    fn wait_in_queues(&self, state: &State, group: Group<'_>) -> Option<Wait> {
        let (queues, total, mut wait) = (&state.queues, group.request(state), Wait::NONE);
        for (id, queue) in queues.path(queues.apps[group.app()].queue) {
            let mut timeline =
                Timeline::new(total.iter().filter(|(it, _)| queue.terms.max.get(it).is_some()));
            if timeline.resources.is_empty() {
                continue;
            }
            let booked = self.in_queues.iter().filter(|(leaf, ..)| queues.is_within(*leaf, id));
            timeline.reset(|resource| {
                let taken = booked.clone().map(|(.., it)| it).chain([&queue.usage.used]);
                queue.terms.max.get(resource).unwrap_or(0) - taken.map(|it| it.get(resource)).sum::<Amount>()
            });
            work::spend(queues.apps.len());
            let apps = queues.apps.values().filter(|it| it.used.pods > 0 && queues.is_within(it.queue, id));
            for &pod in apps.flat_map(|it| &it.pods).filter(|it| state.pods[**it].node().is_some()) {
                timeline.release(end_of(state, pod), &state.footprint(pod).request);
            }
            booked.for_each(|(_, end, amounts)| timeline.release(*end, amounts));
            let mut waits = Vec::new();
            timeline.waits(1, (), &mut waits);
            wait = wait.and(waits.first()?.0);
        }
        Some(wait)
    }

    /// Has later groups wait for this one to end, where it is booked.
    pub fn book(&mut self, state: &State, group: Group<'_>, Booking { wait, pods }: &Booking) {
        let runtime = group.contender(state, Right::None).end.map(|end| end.since(state.now));
        let end = match (wait.end, runtime) {
            (End::At(start), Some(runtime)) => End::At(start.max(state.now) + runtime),
            (start, _) => start.max(End::Unknown),
        };
        for (node, amounts) in by_node(state, pods) {
            self.on_nodes.entry(node).or_default().push((end, amounts));
        }
        self.in_queues.push((state.queues.apps[group.app()].queue, end, group.request(state).into_owned()));
    }
}

/// What these pods request on each node.
pub fn by_node(state: &State, pods: &[(Candidate, NodeId)]) -> BTreeMap<NodeId, Amounts> {
    let mut sums = BTreeMap::<_, Amounts>::new();
    work::spend(4 * pods.len());
    for (pod, node) in pods {
        *sums.entry(*node).or_default() += &state.cluster.footprint_of(pod.class).request;
    }
    sums
}

/// Whether affinity, spread and ports allow the pods there, once the pods that are there now have ended. Room that is
/// reserved for a gang that can never start would stay idle for good.
fn would_fit(txn: &mut Txn<'_>, pods: &[(Candidate, NodeId)]) -> bool {
    let depends = |(pod, _): &(Candidate, _)| txn.cluster.depends_on_neighbors(pod.class);
    if !pods.iter().any(depends) {
        return true;
    }
    let own = pods.first().and_then(|(pod, _)| pod.gang);
    for node in by_node(txn, pods).into_keys() {
        let residents = txn.cluster.nodes[node].residents.iter().map(|it| it.pod);
        let stays = |it: &PodId| txn.footprint(*it).fixed || txn.seat(*it).map(|it| it.gang) == own;
        residents.filter(|it| !stays(it)).collect::<Vec<_>>().into_iter().for_each(|it| txn.evict(it));
    }
    let (mut left, mut before) = (pods.to_vec(), usize::MAX);
    while left.len() < std::mem::replace(&mut before, left.len()) {
        left.retain(|&(pod, node)| {
            let fits = txn.filter_for(pod, Right::All).is_ok_and(|it| it.fits_apart_from_room(node));
            if fits {
                txn.place(pod.pod, node, Vec::new());
            }
            !fits
        });
    }
    txn.roll_back();
    left.is_empty()
}
