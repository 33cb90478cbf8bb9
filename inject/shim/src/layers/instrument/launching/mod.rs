//! Chooses launches and graph nodes, swaps clones into them, and follows which may be running.

pub mod launches;
pub mod nodes;
pub mod running;
pub mod selection;
