//! The nodes in the order that they are tried, in short runs that each know the most room among them.
//!
//! A search passes over a run that is too full at one look, and a change touches two runs.

use super::NodeId;
use crate::facts::Text;

/// A longer run is split. It is near the square root of the largest clusters.
const LONGEST_RUN: usize = 64;

/// How many kinds of device it knows the room of.
pub const DEVICES: usize = 2;

/// CPUs to lend; free CPU, memory and pods; and free devices.
pub type Room = [i64; 4 + DEVICES];

#[derive(Clone)]
pub struct Ranked {
    pub score: i64,
    pub name: Text,
    pub node: NodeId,
    pub room: Room,
}

impl Ranked {
    fn place(&self) -> (i64, &str) {
        (self.score, &self.name)
    }
}

#[derive(Clone, Default)]
pub struct Ranking(Vec<Run>);

/// Never empty.
#[derive(Clone)]
struct Run {
    nodes: Vec<Ranked>,
    most: Room,
}

impl Run {
    fn new(nodes: Vec<Ranked>) -> Self {
        let mut run = Self { nodes, most: Room::default() };
        run.measure();
        run
    }

    fn measure(&mut self) {
        self.most = self.nodes.iter().fold([i64::MIN; _], |most, node| widest(most, node.room));
    }
}

fn widest(a: Room, b: Room) -> Room {
    std::array::from_fn(|at| a[at].max(b[at]))
}

/// A pod that asks for none of something fits even where that is overdrawn.
fn holds(room: Room, need: Room) -> bool {
    room.into_iter().zip(need).all(|(room, need)| need == 0 || room >= need)
}

impl Ranking {
    fn run_of(&self, place: (i64, &str)) -> usize {
        self.0
            .partition_point(|run| run.nodes.first().is_some_and(|it| it.place() <= place))
            .saturating_sub(1)
    }

    pub fn insert(&mut self, node: Ranked) {
        let at = self.run_of(node.place());
        let Some(run) = self.0.get_mut(at) else { return self.0.push(Run::new(vec![node])) };
        run.most = widest(run.most, node.room);
        run.nodes.insert(run.nodes.partition_point(|it| it.place() < node.place()), node);
        if run.nodes.len() > LONGEST_RUN {
            let tail = run.nodes.split_off(LONGEST_RUN / 2);
            run.measure();
            self.0.insert(at + 1, Run::new(tail));
        }
    }

    pub fn remove(&mut self, score: i64, name: &str) {
        let at = self.run_of((score, name));
        let Some(run) = self.0.get_mut(at) else { return };
        let Ok(found) = run.nodes.binary_search_by(|it| it.place().cmp(&(score, name))) else { return };
        run.nodes.remove(found);
        let left = run.nodes.len();
        if self.0.get(at + 1).is_some_and(|next| left + next.nodes.len() <= LONGEST_RUN / 2) {
            let next = self.0.remove(at + 1);
            self.0[at].nodes.extend(next.nodes);
        } else if left == 0 {
            return drop(self.0.remove(at));
        }
        self.0[at].measure();
    }

    /// The nodes with that much room, best first.
    pub fn with_room(&self, need: Room) -> impl Iterator<Item = NodeId> {
        let runs = self.0.iter().filter(move |run| holds(run.most, need));
        runs.flat_map(|run| &run.nodes).filter(move |it| holds(it.room, need)).map(|it| it.node)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::ids::Id;

    #[test]
    fn it_gives_what_a_sorted_list_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut ranking, mut plain) = (Ranking::default(), BTreeMap::<NodeId, (i64, Room)>::new());
        for step in 0..20_000 {
            let node = NodeId::new(random.usize(..500));
            if let Some((score, _)) = plain.remove(&node) {
                ranking.remove(score, &node.index().to_string());
            }
            // It fills and empties by turns, so that runs split and merge.
            if step / 4000 % 2 == 0 {
                let (score, room) = (random.i64(..20) % 20, std::array::from_fn(|_| random.i64(-1..10)));
                plain.insert(node, (score, room));
                ranking.insert(Ranked { score, name: node.index().to_string().into(), node, room });
            }
            if step % 50 == 0 {
                let need = std::array::from_fn(|_| random.i64(0..10));
                let mut expected: Vec<_> =
                    plain.iter().filter(|(_, it)| holds(it.1, need)).map(|it| *it.0).collect();
                expected.sort_by_key(|node| (plain[node].0, node.index().to_string()));
                assert_eq!(ranking.with_room(need).collect::<Vec<_>>(), expected, "step {step}");
            }
        }
    }
}
