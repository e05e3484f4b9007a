//! What must hold of gangs throughout a history. It looks at the objects, and at what the scheduler tells its users:
//! wait reasons, places in line and which nodes are reserved. All sums are its own.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    gang_histories::{Job, TICK},
    world::{GPU, Thing, World},
};
use crate::{
    action::{Action, Write},
    names,
    wait_reason::WaitReason,
};

/// The GPUs of the queue `capped`.
pub const CAP: i64 = 24;
/// The stated time for which a gang may be short, with the turns and retries that its eviction takes.
const MENDING: i64 = 60 + 4 * TICK;
/// The time in which a preemptor must start, with the retries of failing writes.
const STARTING: i64 = 60;

/// How often each rule was put to the test.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub mended: usize,
    pub given_up: usize,
    pub preemptors: usize,
    pub victims_judged: usize,
    pub promises: usize,
    pub backfills: usize,
    pub overstayers: usize,
    pub restarts: usize,
}

impl Tally {
    pub fn plus(self, other: Self) -> Self {
        Self {
            mended: self.mended + other.mended,
            given_up: self.given_up + other.given_up,
            preemptors: self.preemptors + other.preemptors,
            victims_judged: self.victims_judged + other.victims_judged,
            promises: self.promises + other.promises,
            backfills: self.backfills + other.backfills,
            overstayers: self.overstayers + other.overstayers,
            restarts: self.restarts + other.restarts,
        }
    }
}

/// Times are in seconds, and the keys are jobs.
#[derive(Default)]
pub struct Judge {
    pub tally: Tally,
    short_since: BTreeMap<String, i64>,
    preempting_since: BTreeMap<String, i64>,
    /// Whether evictions may still be under way for a preemptor that was excused in this turn.
    has_excused: bool,
    /// Those that lost members in this turn. The scheduler may act on the first loss before it hears of the next.
    have_lost: BTreeSet<String>,
    promised: BTreeMap<String, i64>,
    /// The jobs that were short in the last turn. They alone may be evicted for nobody.
    were_short: BTreeSet<String>,
    reserved: BTreeSet<String>,
}

pub struct Before {
    writes: usize,
    restarts: usize,
    is_calm: bool,
}

fn gpus(pod: &Thing) -> i64 {
    pod.amount(GPU) / 1000
}

/// No binding overfills a node or the capped queue, or leaves its gang's rack.
pub fn check_write(world: &World, action: &Action) {
    world.assert_room(action);
    let Write::Bind { node, .. } = &action.write else { return };
    let pod = &world.pods[action.pod.key.name()];
    if pod.labelled("queue") == "capped" {
        assert!(
            world.used(GPU, |it| it.labelled("queue") == "capped") / 1000 + gpus(pod) <= CAP,
            "{} passes the cap",
            pod.name()
        );
    }
    if !pod.annotated(names::KUEUE_TOPOLOGY[0]).is_empty() {
        let mates = world.nodes_of(pod.labelled("job"));
        assert!(
            mates.iter().all(|it| it[..1] == node[..1]),
            "{} goes to {node}, and its gang is on {mates:?}",
            pod.name()
        );
    }
}

/// The node that is being cleared for a pod.
fn nominated(world: &World, pod: &Thing) -> Option<String> {
    match world.state().wait_reason(&pod.key()).as_deref() {
        Some(WaitReason::NodeClearing { node }) if pod.is_waiting() => Some(node.to_string()),
        _ => None,
    }
}

fn is_reserved(world: &World, node: &str) -> bool {
    let state = world.state();
    state.constraints.reservations.on(state.cluster.by_name[node]).next().is_some()
}

impl Judge {
    pub fn note_loss(&mut self, job: &Job) {
        self.short_since.remove(&job.name);
        self.preempting_since.remove(&job.name);
        self.have_lost.insert(job.name.clone());
    }

    /// A node that was cleared for one may have been taken away.
    pub fn excuse_preemptors(&mut self) {
        self.has_excused |= !std::mem::take(&mut self.preempting_since).is_empty();
    }

    /// Whether a job that was told its start still waits, and this one runs on a reserved node.
    pub fn someone_waits_for(&self, world: &World, job: &Job) -> bool {
        !self.promised.is_empty() && world.nodes_of(&job.name).iter().any(|it| self.reserved.contains(*it))
    }

    pub fn before(&mut self, world: &World) -> Before {
        Before {
            writes: world.log.len(),
            restarts: world.restarts,
            is_calm: !std::mem::take(&mut self.has_excused)
                && world.chaos.is_none()
                && self.preempting_since.is_empty(),
        }
    }

    pub fn after(&mut self, world: &World, jobs: &[Job], before: &Before, is_timed: bool) {
        let has_restarted = world.restarts > before.restarts;
        self.tally.restarts += usize::from(has_restarted);
        if has_restarted {
            // The stated time runs anew under a new leader.
            self.short_since.clear();
        }
        let writes = &world.log[before.writes..];
        let evicted: Vec<_> =
            writes.iter().filter(|it| it.0 == "evict").filter_map(|it| world.pods.get(&it.1)).collect();
        let victims: Vec<_> =
            evicted.into_iter().filter(|it| !self.were_short.contains(it.labelled("job"))).collect();
        let preemptors = self.judge_preemptors(world, jobs, before);
        let is_calm = before.is_calm && !has_restarted;
        assert!(
            victims.is_empty() || !self.preempting_since.is_empty() || !is_calm,
            "{} is evicted for nobody",
            victims[0].name()
        );
        if let [job] = preemptors[..]
            && is_calm
            && writes.iter().all(|it| it.0 == "evict")
            && writes.len() == victims.len()
        {
            self.judge_victims(world, jobs, job, &victims);
        }
        self.judge_wholes(world, jobs, is_calm);
        if is_timed {
            self.tally.overstayers += victims.len();
            let is_backfill =
                |name: &str| world.pods.get(name).is_some_and(|it| !it.annotated(names::BACKFILL).is_empty());
            self.tally.backfills += writes.iter().filter(|it| it.0 == "bind" && is_backfill(&it.1)).count();
            self.judge_promises(world, jobs);
        }
        let is_broken = |it: &&Job| {
            self.have_lost.contains(&it.name)
                && world.pods.values().filter(|pod| pod.labelled("job") == it.name).count() < it.min
        };
        for job in jobs.iter().filter(is_broken) {
            self.has_excused |= self.preempting_since.remove(&job.name).is_some();
        }
        self.have_lost.clear();
        self.reserved = world.nodes.keys().filter(|it| is_reserved(world, it)).cloned().collect();
    }

    /// No gang stays below its minimum while it holds room, and without a fault none is ever put there.
    fn judge_wholes(&mut self, world: &World, jobs: &[Job], is_calm: bool) {
        let now = world.now / 1000;
        for job in jobs {
            let running = world.running(&job.name);
            if (1..job.min).contains(&running) {
                let is_evicted =
                    world.pods.values().any(|it| it.labelled("job") == job.name && it.is_terminating());
                assert!(
                    !is_calm || !is_evicted || self.were_short.contains(&job.name),
                    "{} is evicted in part",
                    job.name
                );
                let since = *self.short_since.entry(job.name.clone()).or_insert(now);
                assert!(
                    now <= since + MENDING,
                    "{} has had {running} of {} since {since}",
                    job.name,
                    job.min
                );
                self.were_short.insert(job.name.clone());
            } else if self.were_short.remove(&job.name) {
                self.short_since.remove(&job.name);
                *if running == 0 { &mut self.tally.given_up } else { &mut self.tally.mended } += 1;
            }
        }
    }

    /// Whoever has had room cleared starts. Returns those for whom that has just begun.
    fn judge_preemptors<'j>(&mut self, world: &World, jobs: &'j [Job], before: &Before) -> Vec<&'j Job> {
        let (now, mut new) = (world.now / 1000, Vec::new());
        let clearing: BTreeSet<_> = world
            .pods
            .values()
            .filter(|it| nominated(world, it).is_some())
            .map(|it| it.labelled("job"))
            .collect();
        self.preempting_since.retain(|name, _| jobs.iter().any(|it| it.name == *name));
        for job in jobs {
            // One that has started may be another's victim within the same turn.
            let is_own = |pod: &str| world.pods.get(pod).is_some_and(|it| it.labelled("job") == job.name);
            let bound =
                world.log[before.writes..].iter().filter(|it| it.0 == "bind" && is_own(&it.1)).count();
            let has_started = world.running(&job.name).max(bound) >= job.min;
            match self.preempting_since.get(&job.name) {
                Some(_) if has_started && !clearing.contains(&*job.name) => {
                    self.preempting_since.remove(&job.name);
                    self.tally.preemptors += 1;
                }
                Some(since) => {
                    assert!(
                        now <= since + STARTING,
                        "{} preempted at {since}, and has not started",
                        job.name
                    );
                }
                None if clearing.contains(&*job.name) => {
                    self.preempting_since.insert(job.name.clone(), now);
                    new.push(job);
                }
                None => {}
            }
        }
        new
    }

    /// With any one victim back, or its whole gang if that went, the preemptor fits nowhere.
    fn judge_victims(&mut self, world: &World, jobs: &[Job], preemptor: &Job, victims: &[&Thing]) {
        let own = || world.pods.values().filter(|it| it.labelled("job") == preemptor.name);
        let (needed, home) =
            (own().filter(|it| nominated(world, it).is_some()).count(), world.nodes_of(&preemptor.name));
        // Each member above the minimum preempts for itself.
        if needed > preemptor.min.saturating_sub(world.running(&preemptor.name)).max(1) {
            return;
        }
        let needed = i64::try_from(needed).unwrap();
        for victim in victims {
            let job = jobs.iter().find(|it| it.name == victim.labelled("job")).unwrap();
            let is_back = |pod: &Thing| {
                pod.name() == victim.name()
                    || (pod.labelled("job") == job.name && world.running(&job.name) < job.min)
            };
            let used = |is_chosen: &dyn Fn(&Thing) -> bool| {
                world.used(GPU, |it| is_chosen(it) && (!it.is_terminating() || is_back(it))) / 1000
            };
            let mut room = BTreeMap::<_, i64>::new();
            // Room that is reserved may not be the preemptor's to take.
            for node in world
                .nodes
                .values()
                .filter(|it| it.0["spec"]["unschedulable"] != true && !is_reserved(world, it.name()))
                .filter(|it| !self.reserved.contains(it.name()))
            {
                let rack = if preemptor.needs_rack { node.labelled("rack") } else { "" };
                if !preemptor.needs_rack || home.iter().all(|it| it.starts_with(rack)) {
                    *room.entry(rack).or_default() +=
                        (8 - used(&|it| it.node() == node.name())) / preemptor.gpus;
                }
            }
            let others_wait = world.pods.values().any(|it| {
                it.is_waiting() && it.labelled("job") != preemptor.name && it.labelled("queue") == "capped"
            });
            let fits_queue = preemptor.queue != "capped"
                || (used(&|it| it.labelled("queue") == "capped") + needed * preemptor.gpus <= CAP
                    && !others_wait
                    && self.were_short.is_empty());
            let fits = fits_queue && room.values().any(|it| *it >= needed);
            assert!(!fits, "{} could have been spared for {}: {room:?}", victim.name(), preemptor.name);
            self.tally.victims_judged += 1;
        }
    }

    /// The first in line starts by the first time that it is told.
    fn judge_promises(&mut self, world: &World, jobs: &[Job]) {
        self.promised.retain(|name, start| {
            let has_started = jobs.iter().all(|it| it.name != *name || world.running(name) >= it.min);
            // An overstayer is evicted in one turn, and gone in the next.
            assert!(has_started || world.now / 1000 <= *start + 3 * TICK, "{name} was to start by {start}");
            self.tally.promises += usize::from(has_started);
            !has_started
        });
        for pod in world.pods.values().filter(|it| it.is_waiting()) {
            let place = world.state().shown_place(&pod.key()).filter(|it| it.place == 1);
            if let Some(start) = place.and_then(|it| it.expected_start) {
                self.promised.entry(pod.labelled("job").into()).or_insert(start.as_second());
            }
        }
    }
}
