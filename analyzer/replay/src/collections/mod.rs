//! Maps that suit how calls come.

mod mru_map;
mod paged;

pub(crate) use mru_map::*;
pub(crate) use paged::*;
