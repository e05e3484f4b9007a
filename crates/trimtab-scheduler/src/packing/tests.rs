use std::cell::Cell;

use super::*;
use crate::work::Meter;

const GIB: i64 = 1 << 30;

fn pod(cores: i64, gpus: u16) -> Shape {
    Shape { cpu: cores * 1000, memory: GIB, gpus, share: WHOLE, reach: 0 }
}

fn fraction(share: u16) -> Shape {
    Shape { share, ..pod(1, 1) }
}

fn room(cores: i64, gpus: &[u16]) -> Room {
    Room { cpu: cores * 1000, memory: 512 * GIB, gpus: gpus.to_vec() }
}

struct Cluster {
    packer: Packer,
    rooms: Vec<Room>,
}

impl Cluster {
    fn new(rooms: Vec<Room>) -> Self {
        let mut packer = Packer::default();
        for (node, room) in rooms.iter().enumerate() {
            packer.set_node(node, Some(room.clone()));
        }
        Self { packer, rooms }
    }

    fn learn(&mut self, shapes: &[Shape], pods: usize) {
        for &shape in shapes.iter().cycle().take(pods) {
            self.packer.observe(shape, |_| true);
        }
    }

    fn best(&mut self, shape: Shape) -> usize {
        self.packer.rank(shape).next().unwrap()
    }

    fn place(&mut self, shape: Shape) -> usize {
        self.learn(&[shape], 1);
        let node = self.best(shape);
        let level = self.packer.level(node, shape).unwrap();
        let room = &mut self.rooms[node];
        room.cpu -= shape.cpu;
        room.memory -= shape.memory;
        for free in room.gpus.iter_mut().filter(|free| **free == level).take(shape.gpus.into()) {
            *free -= shape.share;
        }
        self.packer.set_node(node, Some(room.clone()));
        node
    }
}

#[test]
fn small_pods_share_one_node_before_any_large_pod_is_seen() {
    for cores in [[0; 4], [4; 4], [24; 4], [2, 16, 8, 12]] {
        let mut cluster = Cluster::new(vec![room(96, &[WHOLE; 8]); 4]);
        assert_eq!(cores.map(|cores| cluster.place(pod(cores, 1))), [0; 4], "{cores:?}");
    }
}

#[test]
fn fuller_nodes_rank_first() {
    let with_free = |free| room(96, &[vec![WHOLE; free], vec![0; 8 - free]].concat());
    let mut cluster = Cluster::new([8, 5, 0, 2, 7].map(with_free).into());
    assert_eq!(cluster.packer.rank(pod(4, 1)).collect::<Vec<_>>(), [3, 1, 4, 0]);
    cluster.learn(&[pod(4, 1), pod(8, 2), pod(32, 8)], 300);
    assert_eq!(cluster.packer.rank(pod(4, 1)).collect::<Vec<_>>(), [3, 1, 4, 0]);
}

#[test]
fn a_small_node_is_used_before_one_that_large_pods_need() {
    let mut cluster = Cluster::new(vec![room(96, &[WHOLE; 8]), room(24, &[WHOLE; 2])]);
    cluster.learn(&[pod(4, 1), pod(32, 8)], 300);
    assert_eq!(cluster.best(pod(4, 1)), 1);
}

#[test]
fn the_choice_of_gpu_follows_a_changing_mix() {
    let mut cluster = Cluster::new(vec![room(96, &[500, 700])]);
    cluster.learn(&[fraction(500)], 2000);
    assert_eq!(cluster.packer.level(0, fraction(200)), Some(700));
    cluster.learn(&[fraction(700), fraction(300)], 10_000);
    assert_eq!(cluster.packer.level(0, fraction(200)), Some(500));
}

#[test]
fn pods_that_need_much_cpu_go_where_it_strands_no_gpu() {
    let mut cluster = Cluster::new(vec![room(20, &[WHOLE; 2]), room(96, &[WHOLE; 2])]);
    cluster.learn(&[pod(2, 1), pod(10, 1), pod(18, 1)], 300);
    assert_eq!([pod(18, 1), pod(18, 0), pod(2, 1)].map(|shape| cluster.best(shape)), [1, 1, 0]);
}

#[test]
fn scarce_nodes_are_left_to_the_pods_restricted_to_them() {
    let mut cluster = Cluster::new(vec![room(96, &[WHOLE; 8]); 4]);
    for _ in 0..100 {
        cluster.packer.observe(pod(4, 1), |_| true);
        cluster.packer.observe(Shape { reach: 1, ..pod(4, 1) }, |node| node == 0);
    }
    assert_eq!(cluster.packer.rank(pod(4, 1)).collect::<Vec<_>>(), [1, 2, 3, 0]);
}

#[test]
fn a_reach_is_evaluated_only_when_new_or_outdated() {
    let mut packer = Cluster::new(vec![room(96, &[WHOLE])]).packer;
    let calls = Cell::new(0);
    for expected in [1, 2] {
        for _ in 0..300 {
            packer.observe(pod(4, 1), |_| calls.replace(calls.get() + 1) > 0);
        }
        assert_eq!(calls.get(), expected);
        packer.outdate_reaches();
    }
}

#[test]
fn alike_nodes_are_scored_once() {
    let mut cluster = Cluster::new(vec![room(96, &[WHOLE; 8]); 5000]);
    cluster.place(pod(4, 1));
    let meter = Meter::start();
    for _ in 0..1000 {
        cluster.place(pod(4, 1));
    }
    assert!(meter.spent() < 1000 * 100, "{}", meter.spent());
}

#[test]
fn exactly_the_nodes_with_room_are_ranked_for_any_input() {
    let mut rng = fastrand::Rng::with_seed(1);
    let amount = |rng: &mut fastrand::Rng| [i64::MIN, -1, 0, rng.i64(1..9000), i64::MAX][rng.usize(..5)];
    let part = |rng: &mut fastrand::Rng| [0, rng.u16(1..WHOLE), WHOLE, u16::MAX][rng.usize(..4)];
    let mut packer = Packer::default();
    let mut rooms = vec![None; 16];
    for _ in 0..1500 {
        let gpus = (0..rng.usize(..=MAX_GPUS)).map(|_| part(&mut rng)).collect();
        let room = Room { cpu: amount(&mut rng), memory: amount(&mut rng), gpus };
        let node = rng.usize(..rooms.len());
        rooms[node] = (rng.u8(..8) > 0).then_some(room);
        packer.set_node(node, rooms[node].clone());

        let (cpu, memory) = (amount(&mut rng), amount(&mut rng));
        let gpus = [0, 1, 1, 8, u16::MAX][rng.usize(..5)];
        let shape = Shape { cpu, memory, gpus, share: part(&mut rng), reach: rng.u64(..) };
        packer.observe(shape, |other| other < node);

        let fits = |room: &Room| {
            let usable = room.gpus.iter().filter(|&&free| free >= shape.normalized().share).count();
            cpu <= room.cpu.max(0) && memory <= room.memory.max(0) && usize::from(gpus) <= usable
        };
        let expected = (0..rooms.len()).filter(|&node| rooms[node].as_ref().is_some_and(fits));
        let mut ranked: Vec<_> = packer.rank(shape).collect();
        ranked.sort_unstable();
        assert_eq!(ranked, expected.collect::<Vec<_>>(), "{shape:?}");
    }
}
