//! Runs a command under the shim, looks after its spools, and packs them into a trace.

pub mod compaction;
pub mod descendants;
pub mod instrument_options;
pub mod job;
pub mod launcher;
pub mod output_lock;
pub mod output_name;
pub mod packing;
pub mod signal_witness;
pub mod spool_folder;
pub mod spool_manifest;
pub mod window;
