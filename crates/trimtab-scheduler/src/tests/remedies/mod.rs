//! For each wait reason, following each remedy that `why` gives starts the job, which is always named `g`.

mod others;
mod room;

use trimtab_api::remedy::Remedy;

use super::world::{Thing, World};
use crate::wait_reason::WaitReason;

/// A remedy, and what a user does who follows it.
type Step = (Remedy, fn(&mut World));
/// A job that waits, and all the remedies that it is to be given, in their order.
type Case = (fn() -> World, Vec<Step>);

fn case<const N: usize>(build: fn() -> World, steps: [Step; N]) -> Case {
    (build, steps.into())
}

fn job(world: &World) -> impl Iterator<Item = &Thing> {
    world.pods.values().filter(|it| it.labelled("job") == "g" && !it.is_placeholder())
}

fn has_started(world: &World) -> bool {
    job(world).count() > 0 && job(world).all(|it| !it.node().is_empty() && !it.is_terminating())
}

fn resubmit(world: &mut World, pods: Vec<Thing>) {
    world.remove_job("g");
    world.add(pods);
}

fn check(is_meant: fn(&WaitReason) -> bool, (build, steps): Case) {
    let is_meant = |reason: &WaitReason| match reason {
        WaitReason::Placeholders { cause: Some(cause) } => is_meant(reason) || is_meant(cause),
        _ => is_meant(reason),
    };
    let remedies: Vec<_> = steps.iter().map(|(remedy, _)| remedy.clone()).collect();
    for (remedy, follow) in steps {
        let mut world = build();
        let waits: Vec<_> = world
            .pods
            .values()
            .filter(|it| it.labelled("job") != "ahead")
            .filter_map(|it| world.wait(it))
            .collect();
        let wait = waits
            .iter()
            .find(|it| is_meant(&it.reason))
            .unwrap_or_else(|| panic!("the reasons are {waits:?}"));
        assert_eq!(wait.remedies(), remedies, "{wait:?}");
        assert!(!has_started(&world));
        follow(&mut world);
        // Long enough for a backoff, and too short for a preemption or a timeout.
        world.pass(10);
        let left: Vec<_> = job(&world).filter_map(|it| world.wait(it)).take(1).collect();
        assert!(has_started(&world), "after `{remedy}` for {wait:?}, it waits: {left:?}");
    }
}

/// Defines a test for each pattern. The patterns must cover every reason, or this does not compile.
macro_rules! cases {
    ($($pattern:pat => $module:ident::$name:ident,)*) => {
        const _: fn(&WaitReason) = |reason| match reason {
            // The last is only ever a placeholder's reason, and never a job's. It has a test of its own.
            $($pattern)|* | WaitReason::PlaceholderUnneeded => {}
        };

        $(#[test]
        fn $name() {
            for case in $module::$name() {
                check(|reason| matches!(reason, $pattern), case);
            }
        })*
    };
}

cases! {
    WaitReason::NoNodeFits { .. } => room::no_node_fits,
    WaitReason::GangExceedsCluster { .. } => room::gang_exceeds_cluster,
    WaitReason::GangDoesNotFit { .. } => room::gang_does_not_fit,
    WaitReason::QueueLimit(_) => room::queue_limit,
    WaitReason::QueueReserved { .. } => room::queue_reserved,
    WaitReason::NodeClearing { .. } => room::node_clearing,
    WaitReason::Rejected { .. } => room::rejected,
    WaitReason::NoQueue => room::no_queue,
    WaitReason::VolumeClaim { .. } => others::volume_claim,
    WaitReason::VolumeBinding { .. } => others::volume_binding,
    WaitReason::ResourceClaim { .. } => others::resource_claim,
    WaitReason::ResourceClaimMissing { .. } => others::resource_claim_missing,
    WaitReason::DeviceClassMissing { .. } => others::device_class_missing,
    WaitReason::DeviceBinding { .. } => others::device_binding,
    WaitReason::TooLarge { .. } => others::too_large,
    WaitReason::GangTooLarge => others::gang_too_large,
    WaitReason::GangIncomplete { .. } => others::gang_incomplete,
    WaitReason::GangExceedsQuota { .. } => others::gang_exceeds_quota,
    WaitReason::GangRestarting => others::gang_restarting,
    WaitReason::GangNotFound { .. } => others::gang_not_found,
    WaitReason::GangUnsupported { .. } => others::gang_unsupported,
    WaitReason::Placeholders { .. } => others::placeholders,
    WaitReason::PlaceholderRefused { .. } => others::placeholder_refused,
    WaitReason::Backoff { .. } => others::backoff,
    WaitReason::RestoreRefused { .. } => others::restore_refused,
}
