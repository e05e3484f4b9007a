//! Gangs on Kubernetes 1.37: its own PodGroup, and those that JobSet and KubeRay start.
//!
//! Every test is ignored, since its programs take minutes to build. `cargo xtask gangs` builds them and runs it.
#![cfg(test)]

mod jobset;
mod kuberay;
mod members;
mod native;
mod site;
