//! The rows about a waiting pod: the room and its holders, the line, preemption and the expected start. No I/O.

use jiff::Timestamp;
use trimtab_api::{
    outlook::{Lack, Preemption, Room, Wait},
    usage::NamespaceUsage,
};
use trimtab_console::{text::age, why::Waiting};

use super::answer::{Rows, users};

pub fn add_wait(rows: &mut Rows, Waiting { wait, room, own_usage, .. }: &Waiting, now: Timestamp) {
    if let Some(Room {
        resource,
        needed,
        nodes,
        capacity,
        free,
        most_free_on_a_node,
        users: running,
        kept_for,
    }) = room
    {
        let nodes = if *nodes == 1 { "1 node".into() } else { format!("{nodes} nodes") };
        let figures =
            format!("{free} of {capacity} free on {nodes}, and at most {most_free_on_a_node} on one");
        rows.add("Room", [format!("{needed} {resource} needed; {figures}")]);
        rows.add("Used by", users(running));
        rows.add("Kept for", users(kept_for));
    } else if let Some(own) = own_usage {
        rows.add("Used by", own_part(own));
    }
    rows.add("Place in line", wait.line.map(|it| it.place.to_string()));
    rows.add("Preemption", wait.preemption().map(ToString::to_string));
    rows.add("Expected start", expected_start(wait, now));
}

fn own_part(own: &[NamespaceUsage]) -> Vec<String> {
    [users(own), vec!["any other usage is not visible to you".into()]].concat()
}

/// `None` for a pod that does not wait for room.
fn expected_start(wait: &Wait, now: Timestamp) -> Option<String> {
    let until = |time| age(Some(now), time);
    Some(match (wait.preemption()?, wait.line.and_then(|it| it.expected_start)) {
        (Preemption::Will { at, .. }, _) => {
            format!("in {}, plus the time that its victims take to stop", until(*at))
        }
        (_, Some(start)) => format!(
            "by {start:.0}, in {}, if pods keep to their stated run times and none goes ahead of it",
            until(start)
        ),
        (Preemption::May { at, .. }, _) => format!("in {} or soon after, if it finds victims", until(*at)),
        (Preemption::Useless, _) => "never, as things are".into(),
        _ if wait.lack() == Some(&Lack::Constraint) => "not known".into(),
        _ => {
            "not known: it waits for pods that state no run time, or is not near the head of the line".into()
        }
    })
}
