//! cuvet's trace replay and rules.
