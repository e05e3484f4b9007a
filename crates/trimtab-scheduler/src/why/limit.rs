//! Finds a queue's limit in the scheduler's message on a pod. No I/O.

use trimtab_api::{
    limit::{Limit, Owner},
    usage::APPLICATIONS,
};

use crate::refusal::{Cause, Refusal};

pub fn limits_in(message: &str) -> Vec<Limit> {
    Vec::from_iter(of_queue(message))
}

fn of_queue(message: &str) -> Option<Limit> {
    let Refusal { queue, account, is_of_gang, cause } = Refusal::find_in(message)?;
    let owner = Owner::Queue { queue, account };
    let limit = match cause {
        Cause::Applications(most) => Limit::new(owner, APPLICATIONS, i64::try_from(most).ok()?.into()),
        Cause::NoRoom(it) | Cause::TooLarge(it) | Cause::GangRejected(it) => {
            Limit { needed: it.needed(), ..Limit::new(owner, it.resource(), it.maximum()?) }
        }
    };
    Some(Limit { for_gang: is_of_gang, ..limit })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(message: &str) -> Vec<String> {
        limits_in(message).iter().map(|it| it.summary("it")).collect()
    }

    #[test]
    fn each_sentence_of_the_scheduler_names_its_limit() {
        let cases = [
            (
                "it waits for the placeholders of its gang: for the whole gang, queue root.a has no room for 1500m more \
                 vcore within its maximum of 2",
                "its gang needs 1500m cpu, and queue root.a has no room within its maximum of 2",
            ),
            (
                "the gang needs 6Gi memory, and queue root.a._self has a maximum of 4Gi",
                "its gang needs 6Gi memory, which is above the maximum of 4Gi of queue root.a._self",
            ),
            (
                "user ci in queue root.b has a maximum of 1 example.com/gpu, which is less than the 2 requested",
                "it needs 2 example.com/gpu, which is above the maximum of 1 of user ci in queue root.b",
            ),
            (
                "queue root.b is at its limit of 3 running applications",
                "queue root.b is full, with 3 of 3 applications in use",
            ),
        ];
        for (message, summary) in cases {
            assert_eq!(told(message), [summary]);
        }
        assert_eq!(limits_in("0/4 nodes are available: 3 short of cpu"), []);
    }
}
