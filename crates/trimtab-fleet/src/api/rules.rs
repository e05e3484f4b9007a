//! A rollout's strategy, checked and with its defaults.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use trimtab::{Selector, util::parse_duration};

use crate::api::{Strategy, Wave};

/// Four of an agent's polls of a new release, and time for a container to crash twice.
const MIN_HEALTHY_TIME: Duration = Duration::from_secs(20);
/// A Deployment's default.
const PROGRESS_DEADLINE: Duration = Duration::from_mins(10);

#[derive(Clone, Copy)]
pub(crate) enum Amount {
    Count(usize),
    Percent(usize),
}

impl Amount {
    fn parse(given: Option<&IntOrString>, field: &str, least: usize, default: Self) -> Result<Self, String> {
        let allowed = |number: Option<usize>| number.filter(|it| *it >= least);
        let amount = match given {
            None => Some(default),
            Some(IntOrString::Int(count)) => allowed((*count).try_into().ok()).map(Self::Count),
            Some(IntOrString::String(text)) => match text.strip_suffix('%') {
                Some(share) => allowed(share.parse().ok()).filter(|it| *it <= 100).map(Self::Percent),
                None => allowed(text.parse().ok()).map(Self::Count),
            },
        };
        amount.ok_or_else(|| format!("{field} must be a number from {least}, or a percentage such as 25%"))
    }

    pub(crate) fn floor(self, of: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(share) => of * share / 100,
        }
    }

    pub(crate) fn ceil(self, of: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(share) => (of * share).div_ceil(100),
        }
    }
}

fn time(given: Option<&String>, field: &str, default: Duration) -> Result<Duration, String> {
    given
        .map_or(Some(default), |text| parse_duration(text))
        .ok_or_else(|| format!("{field} must be a time such as 30s or 1h30m"))
}

pub(crate) struct WaveRules {
    pub(crate) name: String,
    pub(crate) selector: Selector,
    pub(crate) max_concurrent: Amount,
    pub(crate) min_healthy_time: Duration,
}

impl WaveRules {
    /// The amount and the time are the defaults.
    fn parse(wave: &Wave, amount: Amount, span: Duration) -> Result<Self, String> {
        let selector = Selector::try_from(wave.seed_selector.clone());
        Ok(Self {
            name: wave.name.clone(),
            selector: selector.map_err(|error| format!("seedSelector: {error}"))?,
            max_concurrent: Amount::parse(wave.max_concurrent.as_ref(), "maxConcurrent", 1, amount)?,
            min_healthy_time: time(wave.min_healthy_time.as_ref(), "minHealthyTime", span)?,
        })
    }
}

pub(crate) struct Rules {
    /// The last selects every member.
    pub(crate) waves: Vec<WaveRules>,
    /// Whether one member must be done before a second starts.
    pub(crate) has_canary: bool,
    pub(crate) max_failures: Amount,
    pub(crate) progress_deadline: Duration,
    pub(crate) is_paused: bool,
    skipped: Option<(String, BTreeSet<String>)>,
}

impl Rules {
    pub(crate) fn of(strategy: &Strategy) -> Result<Self, String> {
        Self::parse(strategy).map_err(|mistake| format!("spec.deployment.rollout.{mistake}"))
    }

    fn parse(strategy: &Strategy) -> Result<Self, String> {
        let rest = Wave {
            name: if strategy.waves.is_empty() { "all" } else { "rest" }.into(),
            max_concurrent: strategy.max_concurrent.clone(),
            min_healthy_time: strategy.min_healthy_time.clone(),
            ..Wave::default()
        };
        let rest = WaveRules::parse(&rest, Amount::Percent(25), MIN_HEALTHY_TIME)?;
        let mut waves = Vec::new();
        for (at, wave) in strategy.waves.iter().enumerate() {
            let rules = WaveRules::parse(wave, rest.max_concurrent, rest.min_healthy_time);
            waves.push(rules.map_err(|mistake| format!("waves[{at}].{mistake}"))?);
        }
        waves.push(rest);
        Ok(Self {
            waves,
            has_canary: strategy.waves.is_empty() && strategy.max_concurrent.is_none(),
            max_failures: Amount::parse(strategy.max_failures.as_ref(), "maxFailures", 0, Amount::Count(0))?,
            progress_deadline: time(
                strategy.progress_deadline.as_ref(),
                "progressDeadline",
                PROGRESS_DEADLINE,
            )?,
            is_paused: strategy.paused == Some(true),
            skipped: strategy.skip.clone().map(|it| (it.revision, it.members.into_iter().collect())),
        })
    }

    pub(crate) fn skips(&self, target: &str, member: &str) -> bool {
        self.skipped
            .as_ref()
            .is_some_and(|(revision, members)| revision == target && members.contains(member))
    }
}
