//! cuvet's end-to-end tests.
