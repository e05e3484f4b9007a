//! Seeded histories of gangs, with kills, failing writes, lost members and drained nodes. [`gang_rules`] judges them.
//!
//! [`gang_rules`]: super::gang_rules

use fastrand::Rng;

use super::{
    dialects::dialects,
    gang_rules::{CAP, Judge, Tally, check_write},
    gpus::{each, gpu_pod, racks},
    seeds,
    world::{GPU, Thing, World, queues},
};
use crate::names;

/// The seconds between two turns of the controllers and kubelets.
pub const TICK: i64 = 5;

/// A workload, and its controller's record of it.
pub struct Job {
    pub name: String,
    pub queue: &'static str,
    pub min: usize,
    pub gpus: i64,
    pub needs_rack: bool,
    objects: Vec<Thing>,
    pods: Vec<Thing>,
    /// How long it runs once it is whole, in seconds, and since when it has been.
    seconds: i64,
    pub whole_since: Option<i64>,
    /// No pod is replaced before this.
    replaces_from: i64,
    made: usize,
}

struct History {
    world: World,
    random: Rng,
    jobs: Vec<Job>,
    judge: Judge,
    /// Whether all jobs state their run times and are equals in one queue, so that expected starts must hold.
    is_timed: bool,
}

impl History {
    fn new(seed: u64, is_timed: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let sizes: Vec<_> =
            (0..random.usize(2..4)).map(|at| if at == 0 { 3 } else { random.usize(1..4) }).collect();
        let file = queues(&format!(
            "{{name: a, resources: {{guaranteed: {{{GPU}: 16}}}}, properties: {{preemption.priority: enabled}}}}, \
             {{name: b, resources: {{guaranteed: {{{GPU}: 8}}}}}}, \
             {{name: capped, resources: {{max: {{{GPU}: {CAP}}}}}, properties: {{preemption.priority: enabled}}}}"
        ));
        let mut world = World::new(&file, racks(&sizes));
        world.watcher = check_write;
        Self { world, random, jobs: Vec::new(), judge: Judge::default(), is_timed }
    }

    /// Every job fits the empty cluster, one rack and the capped queue.
    fn submit(&mut self, name: String, is_small: bool) {
        let random = &mut self.random;
        let (min, gpus) =
            if is_small { (1, 1) } else { (random.usize(1..4), [2, 4, 8, 8][random.usize(..4)]) };
        let size = min + usize::from(min > 1 && !self.is_timed && random.u8(..4) == 0);
        let (objects, pods) = match min {
            1 => (Vec::new(), vec![gpu_pod(&format!("{name}-0"), gpus).label("job", &name)]),
            _ => random.choice(dialects(&name, size, min, gpus)).unwrap(),
        };
        let (needs_rack, seconds) =
            (min > 1 && random.bool(), TICK * random.i64(2..if is_small { 8 } else { 30 }));
        let (queue, priority) =
            (["a", "b", "capped"][random.usize(..3)], if is_small { 0 } else { random.i32(0..3) });
        let (queue, priority) = if self.is_timed { ("b", 0) } else { (queue, priority) };
        let stated = (self.is_timed || random.bool()).then(|| seconds + TICK * random.i64(2..6));
        let pods = each(pods, |pod| {
            let pod = pod.queue(queue).spec("priority", priority);
            let pod = stated.iter().fold(pod, |pod, it| pod.annotation(names::RUNTIME, &format!("{it}s")));
            if needs_rack { pod.annotation(names::KUEUE_TOPOLOGY[0], "rack") } else { pod }
        });
        for it in &objects {
            self.world.put(it.clone());
        }
        self.jobs.push(Job {
            name,
            queue,
            min,
            gpus,
            needs_rack,
            objects,
            pods,
            seconds,
            whole_since: None,
            replaces_from: 0,
            made: 0,
        });
    }

    /// Ends terminating pods and finished jobs, and replaces missing pods.
    fn run_controllers(&mut self) {
        let (now, world) = (self.world.now / 1000, &mut self.world);
        let ending: Vec<_> =
            world.pods.values().filter(|it| it.is_terminating()).map(|it| it.name().to_owned()).collect();
        for it in &ending {
            world.forget(it);
        }
        self.jobs.retain_mut(|job| {
            let own: Vec<_> =
                world.pods.values().filter(|it| it.labelled("job") == job.name).cloned().collect();
            job.whole_since = (world.running(&job.name) >= job.min).then(|| job.whole_since.unwrap_or(now));
            // On reserved room, some jobs run on for as long as they are let.
            let overstays = self.is_timed
                && job.seconds % 3 == 0
                && own.iter().any(|it| !it.annotated(names::BACKFILL).is_empty());
            let others_wait = overstays && self.judge.someone_waits_for(world, job);
            if job.whole_since.is_some_and(|since| now >= since + job.seconds) && !others_wait {
                for it in &own {
                    world.forget(it.name());
                }
                job.objects.iter().for_each(|it| world.withdraw(it));
                return false;
            }
            for _ in (own.len()..job.pods.len()).filter(|_| now >= job.replaces_from) {
                job.made += 1;
                world.put(job.pods[0].clone().named(format!("{}-{}", job.name, job.made)));
            }
            true
        });
    }

    fn disturb(&mut self) {
        let (world, random) = (&mut self.world, &mut self.random);
        let lost: Vec<_> = match random.u8(..14) {
            0 => random.choice(world.bound().cloned().collect::<Vec<_>>()).into_iter().collect(),
            1 => {
                let node = random.choice(world.nodes.values()).unwrap().clone();
                world.put(node.clone().spec("unschedulable", true));
                self.judge.excuse_preemptors();
                world.bound().filter(|it| it.node() == node.name()).cloned().collect()
            }
            2 => return self.uncordon(),
            _ => return,
        };
        for pod in lost {
            if let Some(job) = self.jobs.iter_mut().find(|it| it.name == pod.labelled("job")) {
                job.replaces_from = world.now / 1000 + [0, 10, 200][random.usize(..3)];
                self.judge.note_loss(job);
            }
            world.forget(pod.name());
        }
    }

    fn uncordon(&mut self) {
        for node in self
            .world
            .nodes
            .values()
            .filter(|it| it.0["spec"]["unschedulable"] == true)
            .cloned()
            .collect::<Vec<_>>()
        {
            self.world.put(node.spec("unschedulable", false));
        }
    }

    fn tick(&mut self, has_faults: bool) {
        self.run_controllers();
        let (world, random) = (&mut self.world, &mut self.random);
        world.chaos = (has_faults && !self.is_timed && random.u8(..4) == 0).then(|| random.fork());
        world.kill_after = (has_faults && random.u8(..6) == 0).then(|| random.usize(1..4));
        let before = self.judge.before(world);
        world.settle();
        world.pass(TICK);
        self.judge.after(world, &self.jobs, &before, self.is_timed);
    }
}

fn play(seed: u64, is_timed: bool) -> Tally {
    println!("seed {seed}");
    let mut history = History::new(seed, is_timed);
    for step in 0..70 {
        if history.jobs.len() < 9 && history.random.u8(..3) == 0 {
            let is_small = history.random.u8(..4) == 0;
            history.submit(format!("j{step}"), is_small);
        }
        if !is_timed {
            history.disturb();
        }
        history.tick(true);
    }
    // The faults end, and small jobs keep coming. Every job that was submitted must run to its end.
    history.uncordon();
    for step in 0.. {
        let left: Vec<_> = history.jobs.iter().map(|it| &it.name).filter(|it| it.starts_with('j')).collect();
        if left.is_empty() {
            break;
        }
        assert!(step < 600, "{left:?} never finish");
        if step % 3 == 0 && history.jobs.len() < 12 {
            history.submit(format!("small{step}"), true);
        }
        history.tick(false);
    }
    history.judge.tally
}

#[test]
fn gangs_stay_whole_preempt_only_as_needed_keep_their_domains_and_all_finish() {
    let tally = seeds(60).map(|seed| play(seed, false)).fold(Tally::default(), Tally::plus);
    println!("{tally:?}");
    let Tally { mended, given_up, preemptors, victims_judged, restarts, .. } = tally;
    assert!(
        [mended, given_up, preemptors, victims_judged, restarts].iter().all(|it| *it >= 10),
        "too tame: {tally:?}"
    );
}

#[test]
fn backfill_never_delays_the_start_that_the_first_in_line_was_told() {
    let tally = seeds(60).map(|seed| play(seed, true)).fold(Tally::default(), Tally::plus);
    println!("{tally:?}");
    let Tally { promises, backfills, overstayers, restarts, .. } = tally;
    assert!([promises, backfills, overstayers, restarts].iter().all(|it| *it >= 5), "too tame: {tally:?}");
}
