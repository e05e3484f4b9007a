//! The scheduler on Kubernetes 1.37: devices, the native PodGroup, and the gangs that JobSet and KubeRay start.
//!
//! Every test is ignored, since its programs take minutes to build. `cargo xtask latest` builds them and runs it.
#![cfg(test)]

mod claims;
mod devices;
mod jobset;
mod kuberay;
mod members;
mod native;
mod preemption;
mod site;
