//! Reads the objects that are loaded, and asks the dynamic loader about them.

mod file;
mod forks;
mod namespaces;
mod object;
pub mod scope;

pub use forks::watch_forks;
pub use namespaces::{has_other_namespaces, in_other_namespaces};
pub use object::{FIND_OBJECT, LinkMap, Object, Relocation};
