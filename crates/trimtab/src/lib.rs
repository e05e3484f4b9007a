//! A Kubernetes controller runtime whose cache holds wire bytes.
//!
//! | To | Start at |
//! |---|---|
//! | keep an owner's children, in order | [`Operator`], [`Plan`] |
//! | connect, and share watches | [`Cluster`], and [`Clusters`] for many |
//! | cache and read objects | [`Cluster::select`], [`Informer`], [`Index`], [`Scope`] |
//! | react to changes | [`Controller`], [`Reconciler`], [`ObjectReconciler`] |
//! | write | [`Writes`], [`Children`], [`conditions`], [`Recorder`] |
//! | run it all, on several replicas | [`Manager`], [`Component`] |
//! | admit and convert | [`webhook`] |
//! | install and uninstall | [`Manager::manifests`], [`install`], [`rbac`], [`crd`] |
//! | read a user's YAML | [`yaml`] |
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use trimtab::{Action, Cluster, Controller, Manager};
//!
//! # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = Cluster::infer().await?;
//! let maps = cluster.informer::<ConfigMap>()?;
//! let changes = maps.changes();
//! let controller = Controller::from_fn("print", move |key, _| {
//!     let maps = maps.clone();
//!     async move {
//!         println!("{key} exists: {}", maps.get(&key).await?.is_some());
//!         Ok(Action::Done)
//!     }
//! });
//! let manager = Manager::builder("demo", &cluster).build()?;
//! manager.add(controller.reconciles(changes))?;
//! manager.run().await?;
//! # Ok(()) }
//! ```
//!
//! Choose the Kubernetes version of the types with a feature, such as `latest`, on your `k8s-openapi` dependency.
//! The feature `webhooks` is on by default. Without it, no TLS server and no certificate code is built.

#[cfg_attr(not(feature = "webhooks"), allow(dead_code, reason = "only the webhook server reads it"))]
mod admission;
mod cache;
mod client;
mod cluster;
mod controller;
pub mod crd;
mod error;
mod events;
mod failure;
mod health;
pub mod install;
mod key;
mod lease;
mod manager;
pub mod names;
mod observe;
pub mod operator;
mod permission;
mod quantity;
mod queue;
pub mod rbac;
mod recent;
mod reload;
mod resource;
mod selector;
mod server;
mod time;
mod tls;
pub mod util;
mod watch;
#[cfg(feature = "webhooks")]
pub mod webhook;
mod write;
pub mod yaml;

pub use prometheus_client;

pub use self::{
    cache::{Cached, Event, Events, Index, InformerStatus, Listing, Pretend, Scope},
    cluster::{Cluster, ClusterBuilder, Clusters, Informer, Informers, Selection},
    controller::{
        Action, Changes, Cleanup, Controller, ObjectKey, ObjectReconciler, Reconciler, Source, predicate,
    },
    error::{ConfigError, Error, ErrorKind, Result},
    events::{Recorder, Subject},
    failure::{Failure, Pending},
    health::Health,
    key::{ClusterKey, Key, QueueKey},
    lease::{Election, Leadership, Term},
    manager::{
        Component, Context, ControllerHandle, Manager, ManagerBuilder, Probe, Startup, Waiting,
        shutdown_signal,
    },
    observe::{Canary, ControllerStatus, Diagnostics, KeyStatus, LogFormat, Outcome, Run, init_logs},
    operator::{Operator, Plan},
    permission::MissingPermission,
    quantity::{Quantity, QuantityError},
    queue::{Cause, Change, Priority, Queue},
    reload::ConfigFile,
    resource::{Kind, ResourceType},
    selector::Selector,
    server::HttpServer,
    write::{Children, Target, Writer, Writes, conditions},
};
