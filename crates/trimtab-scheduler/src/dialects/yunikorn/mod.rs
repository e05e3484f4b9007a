//! Apache YuniKorn's task groups, REST interface and metrics.

pub mod placeholders;
pub mod rest;
