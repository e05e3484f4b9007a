//! What other schedulers' users write and read, in terms of the core.

pub mod yunikorn;

/// The core, with the dialect in which gangs are declared.
pub type Core = crate::model::Core<yunikorn::placeholders::Gangs>;
