//! Whether the cluster has room for more TaskManagers.

use crate::config::values::whole;

/// Cores and bytes.
pub type Size = [f64; 2];

#[derive(Clone, Debug, Default)]
pub struct Capacity {
    /// What each node has, and what is in use on it.
    pub nodes: Vec<(Size, Size)>,
    /// How many nodes the cluster autoscaler may still add.
    pub addable: u32,
}

impl Capacity {
    /// A node that is added is taken to be like the smallest that there is.
    pub fn fits(&self, count: u32, each: Size) -> bool {
        let held_by = |free: Size| whole((free[0] / each[0]).min(free[1] / each[1])).min(count.into());
        let present: u64 =
            self.nodes.iter().map(|(all, used)| held_by([all[0] - used[0], all[1] - used[1]])).sum();
        let of_a_new_node = self.nodes.iter().map(|(all, _)| held_by(*all)).min().unwrap_or(0);
        present + of_a_new_node * u64::from(self.addable) >= count.into()
    }
}

/// Reads the cluster autoscaler's status, in its YAML or its older prose. Both give each group's target before its maximum.
pub fn addable_nodes(status: &str) -> u32 {
    let number = |text: &str| {
        text.trim_start_matches([':', '=', ' '])
            .split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse::<u32>()
            .ok()
    };
    let headroom = |(at, word): (usize, &str)| {
        let target = number(status.get(..at)?.rsplit_once("cloudProviderTarget")?.1)?;
        Some(number(status.get(at + word.len()..)?)?.saturating_sub(target))
    };
    status.match_indices("maxSize").filter_map(headroom).fold(0, u32::saturating_add)
}
