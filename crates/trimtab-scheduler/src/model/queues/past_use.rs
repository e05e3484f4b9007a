//! Use over time, for each leaf queue, user and resource: in all, and decayed so that recent use counts most.
#![expect(clippy::cast_precision_loss, clippy::cast_possible_truncation, reason = "15 digits are plenty")]

use std::{collections::BTreeMap, f64::consts::LN_2, time::Duration};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use trimtab::util::cut;

use super::{AppId, Ledger, LedgerAccount, MAX_ROWS, Queues};
use crate::{
    amounts::{Amount, Amounts, Resource, WHOLE},
    config::{ANYONE, ApplicationOrder},
    facts::Text,
    time::Time,
    work,
};

/// These keep the stored form within a ConfigMap. Beyond the first, the accounts with the least recent use are merged.
const MAX_ACCOUNTS: usize = 2000;
const MAX_RESOURCES: usize = 8;
const MAX_NAME: usize = 128;

/// Seconds of each resource, by its name in Kubernetes. CPU is in whole CPUs.
type Seconds = BTreeMap<Text, f64>;

/// It is stored, so keep its form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PastUse {
    /// Milliseconds since the epoch. All use before then is counted.
    pub until: i64,
    /// By leaf queue, and then by user.
    pub accounts: BTreeMap<Text, BTreeMap<Text, UseAccount>>,
    #[serde(skip_serializing_if = "Ledger::is_unused")]
    pub ledger: Ledger,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UseAccount {
    pub total: Seconds,
    pub decayed: Seconds,
}

/// The largest part of the cluster, over resources, that each has used in the decayed mean.
#[derive(Clone, Default)]
pub(super) struct Shares {
    queues: HashMap<Text, i64>,
    users: HashMap<Text, i64>,
}

impl Shares {
    pub fn of_queue(&self, path: &str) -> i64 {
        self.queues.get(path).copied().unwrap_or(0)
    }

    pub fn of_user(&self, user: &str) -> i64 {
        self.users.get(cut(user, MAX_NAME)).copied().unwrap_or(0)
    }
}

pub(super) fn whole_units(resource: &Resource, amount: Amount) -> f64 {
    amount as f64 / resource.unit() as f64
}

fn add(sum: &mut Seconds, resource: &Text, seconds: f64) {
    if sum.len() < MAX_RESOURCES || sum.contains_key(resource) {
        *sum.entry(resource.clone()).or_default() += seconds;
    }
}

fn add_all(sum: &mut Seconds, more: &Seconds) {
    for (resource, seconds) in more {
        add(sum, resource, *seconds);
    }
}

impl UseAccount {
    fn add(&mut self, other: &Self) {
        add_all(&mut self.total, &other.total);
        add_all(&mut self.decayed, &other.decayed);
    }
}

impl PastUse {
    fn len(&self) -> usize {
        self.accounts.values().map(BTreeMap::len).sum()
    }

    fn account(&mut self, queue: &str, user: &str) -> &mut UseAccount {
        self.accounts
            .entry(cut(queue, MAX_NAME).into())
            .or_default()
            .entry(cut(user, MAX_NAME).into())
            .or_default()
    }

    /// Adds use that was restored from a backup, and tells whether it was. Such use is recognised by having begun
    /// before ours. What we stored ourselves began with ours, and so does a backup that has been added already.
    pub fn add_restored(&mut self, stored: Self, half_life: Duration) -> bool {
        if stored.ledger.since.is_none() || stored.ledger.since >= self.ledger.since {
            return false;
        }
        let age = Time(self.until).since(Time(stored.until));
        let left = (-age.as_secs_f64() / half_life.as_secs_f64()).exp2();
        for (queue, users) in stored.accounts {
            for (user, mut account) in users {
                account.decayed.values_mut().for_each(|seconds| *seconds *= left);
                self.account(&queue, &user).add(&account);
            }
        }
        self.ledger.add_earlier(stored.ledger);
        true
    }

    /// Merges the accounts with the least recent use of CPU into that of the user `*` in `root`.
    fn shrink(&mut self) {
        let Some(excess) = (self.len() + 1).checked_sub(MAX_ACCOUNTS).filter(|it| *it > 1) else { return };
        let mut all: Vec<_> = std::mem::take(&mut self.accounts)
            .into_iter()
            .flat_map(|(queue, users)| users.into_iter().map(move |(user, it)| (queue.clone(), user, it)))
            .collect();
        let recent = |it: &UseAccount| it.decayed.get("cpu").copied().unwrap_or(0.0);
        all.sort_by(|a, b| recent(&a.2).total_cmp(&recent(&b.2)));
        for (at, (queue, user, account)) in all.iter().enumerate() {
            let kept = if at < excess { self.account("root", ANYONE) } else { self.account(queue, user) };
            kept.add(account);
        }
    }
}

impl Queues {
    /// Counts a pod that was bound before we saw it, for the time that the accounts lack.
    pub fn accrue_since(&mut self, app: AppId, request: &Amounts, bound: Time, now: Time) {
        let millis = now.since(bound.max(Time(self.past_use.until))).as_millis();
        self.apps[app].accrued.add_times(request, millis.try_into().unwrap_or(0));
        let counted_until = self.past_use.until.max(self.past_use.ledger.since.unwrap_or(now.0));
        self.apps[app].bound_use.add(request, bound.max(Time(counted_until)), now);
    }

    /// Moves what an application has accrued to its account, of which the part `undecayed` is left.
    pub(super) fn book(&mut self, id: AppId, undecayed: f64) {
        let app = &mut self.apps[id];
        for (day, used) in app.bound_use.take() {
            let (queue, who) = (&self.all[app.queue].path, &app.submitter);
            self.past_use.ledger.add(
                day,
                LedgerAccount::new(&who.namespace, queue, &who.identity.user),
                &used,
            );
        }
        let accrued = std::mem::take(&mut app.accrued);
        if accrued.pods == 0 {
            return;
        }
        work::spend(20);
        let account = self.past_use.account(&self.all[app.queue].path, &app.submitter.identity.user);
        for (resource, amount) in accrued.iter().filter(|(it, _)| **it != Resource::Pods) {
            let (name, seconds) = (resource.name().into(), whole_units(resource, amount) / 1000.0);
            add(&mut account.total, &name, seconds);
            add(&mut account.decayed, &name, seconds * undecayed);
        }
    }

    /// Books all that an application has used up to now, as is needed before it changes its queue.
    pub fn book_until(&mut self, id: AppId, now: Time) {
        self.apps[id].accrue(now);
        self.book(id, 1.0);
    }

    pub fn orders_by_use(&self) -> bool {
        self.all.values().any(|it| it.policy.order == ApplicationOrder::Usage)
    }

    /// Brings the accounts, and the order that depends on them, up to now.
    pub fn settle_use(&mut self, now: Time, half_life: Duration) {
        let lifetime = half_life.as_secs_f64() / LN_2;
        // With nothing stored, what has accrued counts as recent.
        let before = if self.past_use.until == 0 { now } else { Time(self.past_use.until) };
        let elapsed = now.since(before).as_secs_f64() / lifetime;
        self.past_use.until = self.past_use.until.max(now.0);
        let accounts = self.past_use.accounts.values_mut().flat_map(BTreeMap::values_mut);
        accounts.flat_map(|it| it.decayed.values_mut()).for_each(|seconds| *seconds *= (-elapsed).exp());
        // What has accrued is taken to be spread evenly since then.
        let undecayed = if elapsed > 0.0 { -(-elapsed).exp_m1() / elapsed } else { 1.0 };
        for app in self.apps.ids() {
            self.apps[app].accrue(now);
            self.book(app, undecayed);
        }
        self.past_use.shrink();
        self.past_use.ledger.compact(now, MAX_ROWS);
        if self.orders_by_use() {
            self.past_shares = self.shares(lifetime);
            self.reorder_all();
        }
    }

    fn shares(&self, lifetime: f64) -> Shares {
        let (mut queues, mut users) =
            (HashMap::<&str, Seconds>::default(), HashMap::<&str, Seconds>::default());
        for (leaf, accounts) in &self.past_use.accounts {
            for (user, account) in accounts {
                work::spend(20);
                add_all(users.entry(user).or_default(), &account.decayed);
                for end in leaf.match_indices('.').map(|(at, _)| at).chain([leaf.len()]) {
                    add_all(queues.entry(&leaf[..end]).or_default(), &account.decayed);
                }
            }
        }
        let share = |(name, used): (&str, Seconds)| {
            let parts = self
                .capacity
                .iter()
                .filter_map(|(it, all)| Some(used.get(it.name())? / whole_units(it, all)));
            (name.into(), (parts.fold(0.0, f64::max) / lifetime * WHOLE as f64) as i64)
        };
        Shares {
            queues: queues.into_iter().map(share).collect(),
            users: users.into_iter().map(share).collect(),
        }
    }
}
