//! The sentences by which a queue's limit refuses a pod or a gang: how each is written, and how it is read back.
//!
//! `trimtab why` finds them in conditions and Events, where an earlier release may have written them.
//! It is for the `trimtab` binary. It is not part of the crate's interface, and may change in any release.

use std::fmt;

use regex::{Captures, Regex};
use trimtab::Quantity;

use crate::amounts::{Amount, Resource};

const WHOLE_GANG: &str = "for the whole gang, ";

/// A limit that holds a pod or a gang.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The queue's path.
    pub queue: String,
    /// `user NAME` or `group NAME`, if the limit is theirs within the queue.
    pub account: Option<String>,
    /// Whether what was refused is a whole gang.
    pub is_of_gang: bool,
    /// What stands in the way.
    pub cause: Cause,
}

/// Each has a sentence of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// This many applications may run, and do.
    Applications(u64),
    /// The request would fit if less were in use.
    NoRoom(Shortage),
    /// The request alone is above the maximum.
    TooLarge(Shortage),
    /// The gang is above the maximum, and is failed instead of kept waiting.
    GangRejected(Shortage),
}

/// A request for one resource and its maximum, as a person would write them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    resource: Resource,
    needed: String,
    maximum: String,
}

impl Shortage {
    pub(crate) fn new(resource: &Resource, needed: Amount, maximum: Amount) -> Self {
        Self { resource: resource.clone(), needed: resource.show(needed), maximum: resource.show(maximum) }
    }

    /// Its name in Kubernetes.
    pub fn resource(&self) -> &str {
        self.resource.name()
    }

    /// `None` if the message had no quantity there.
    pub fn needed(&self) -> Option<Quantity> {
        self.needed.parse().ok()
    }

    /// `None` if the message had no quantity there.
    pub fn maximum(&self) -> Option<Quantity> {
        self.maximum.parse().ok()
    }

    fn captured(found: &Captures<'_>) -> Option<Self> {
        Some(Self {
            resource: Resource::configured(found.name("resource")?.as_str()),
            needed: found.name("needed")?.as_str().into(),
            maximum: found.name("maximum")?.as_str().into(),
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, account, is_of_gang, cause } = self;
        let gang = if *is_of_gang { WHOLE_GANG } else { "" };
        let whose =
            account.as_ref().map_or_else(|| format!("queue {queue}"), |it| format!("{it} in queue {queue}"));
        match cause {
            Cause::Applications(most) => {
                write!(f, "{gang}{whose} is at its limit of {most} running applications")
            }
            Cause::NoRoom(Shortage { resource, needed, maximum }) => {
                let name = resource.configured_name();
                write!(
                    f,
                    "{gang}{whose} has no room for {needed} more {name} within its maximum of {maximum}"
                )
            }
            Cause::TooLarge(Shortage { resource, needed, maximum }) => {
                let name = resource.configured_name();
                write!(
                    f,
                    "{gang}{whose} has a maximum of {maximum} {name}, which is less than the {needed} requested"
                )
            }
            Cause::GangRejected(Shortage { resource, needed, maximum }) => {
                let name = resource.configured_name();
                write!(f, "the gang needs {needed} {name}, and {whose} has a maximum of {maximum}")
            }
        }
    }
}

impl Refusal {
    /// The refusal that `message` holds, whatever comes before and after it.
    pub fn find_in(message: &str) -> Option<Self> {
        const WHOSE: &str = "(?:(?<account>(?:user|group) .+?) in )?queue (?<queue>[!-~]+)";
        const NEEDED: &str = "(?<needed>[!-~]+)";
        const NAME: &str = "(?<resource>[!-~]+)";
        // It may end the sentence, and must not take the punctuation after it.
        const MAXIMUM: &str = "(?<maximum>[0-9A-Za-z]+)";
        type Read = fn(&Captures<'_>) -> Option<Cause>;
        let sentences: [(String, Read); 4] = [
            (format!("{WHOSE} is at its limit of (?<most>[0-9]+) running applications"), |it| {
                it.name("most")?.as_str().parse().ok().map(Cause::Applications)
            }),
            (format!("{WHOSE} has no room for {NEEDED} more {NAME} within its maximum of {MAXIMUM}"), |it| {
                Shortage::captured(it).map(Cause::NoRoom)
            }),
            (
                format!(
                    "{WHOSE} has a maximum of {MAXIMUM} {NAME}, which is less than the {NEEDED} requested"
                ),
                |it| Shortage::captured(it).map(Cause::TooLarge),
            ),
            (format!("the gang needs {NEEDED} {NAME}, and {WHOSE} has a maximum of {MAXIMUM}"), |it| {
                Shortage::captured(it).map(Cause::GangRejected)
            }),
        ];
        sentences.iter().find_map(|(pattern, read)| {
            let found = Regex::new(pattern).ok()?.captures(message)?;
            let cause = read(&found)?;
            Some(Self {
                queue: found.name("queue")?.as_str().into(),
                account: found.name("account").map(|it| it.as_str().into()),
                is_of_gang: message.contains(WHOLE_GANG) || matches!(cause, Cause::GangRejected(_)),
                cause,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sentence_is_read_as_it_was_written() {
        let cpu = Shortage::new(&Resource::Cpu, 1500, 2000);
        let gpus = Shortage::new(&Resource::named("example.com/gpu"), 2, 1);
        let memory = Shortage::new(&Resource::Memory, 6 << 30, 4 << 30);
        let cases = [
            (Cause::Applications(3), false, Some("group *")),
            (Cause::Applications(1), true, None),
            (Cause::Applications(2), true, Some("user Zoë Ann")),
            (Cause::Applications(2), false, Some("group power user x")),
            (Cause::NoRoom(cpu.clone()), false, None),
            (Cause::NoRoom(cpu), true, Some("user system:serviceaccount:a:ci")),
            (Cause::TooLarge(gpus.clone()), false, Some("user ci@example.com")),
            (Cause::TooLarge(gpus), true, None),
            (Cause::GangRejected(memory), true, None),
        ];
        for (cause, is_of_gang, account) in cases {
            let refusal =
                Refusal { queue: "root.a._self".into(), account: account.map(Into::into), is_of_gang, cause };
            for message in [refusal.to_string(), format!("it waits: {refusal}; and more")] {
                assert_eq!(Refusal::find_in(&message).as_ref(), Some(&refusal), "{message}");
            }
        }
    }

    #[test]
    fn a_lack_of_nodes_is_no_refusal() {
        assert_eq!(Refusal::find_in("the gang needs 3 cpu in all, which the nodes do not have free"), None);
    }
}
