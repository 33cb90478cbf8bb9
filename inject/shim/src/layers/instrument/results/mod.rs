//! Reads what clones have logged, counted and measured.

pub mod collect;
pub mod footprints;
pub mod records;
pub mod ring;
