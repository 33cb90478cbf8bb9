//! The interface that tools are written on: each returns the PTX to run at a point of a kernel.
//!
//! That PTX gets a scope of its own. It may read these registers, in kernels and in device functions alike:
//!
//! | Register | Holds |
//! |---|---|
//! | `%__cuvet_slot` | the address of the kernel's [`slot`](super::layout::slot) |
//! | `%__cuvet_launch` | the launch's number |
//! | `%__cuvet_shared_start`, `%__cuvet_shared_end` | the shared memory that the kernel's variables span |
//! | `%__cuvet_address`, `%__cuvet_bytes` | at an access: its address, in its own space, and its size |
//! | `%__cuvet_active` | at an access: whether this thread makes it |

use super::Class;
use super::access::Access;
use super::body::{Body, Step};
use super::copy::Edits;
use super::outline::Outline;

pub trait Probe<'m> {
    /// The functions that its PTX calls.
    fn support(&self, _module: &Outline<'m>) -> String {
        String::new()
    }

    /// The type and name of a register that it sets at a kernel's entry, and that device functions get too.
    fn carries(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// Comes before the points of each function.
    fn begin(&mut self, _body: &Body<'m>, _surroundings: &Surroundings) {}

    /// Comes after them. Gives the registers that they share, with first values, and adds the bounds that they read.
    fn end(&mut self, _classes: &mut Vec<Class>) -> String {
        String::new()
    }

    /// Whether those bounds are of all the function's accesses of global memory, but for the module's variables.
    fn has_only_classes(&self) -> bool {
        false
    }

    fn entry(&mut self, _site: u32) -> String {
        String::new()
    }

    fn exit(&mut self, _site: u32) -> String {
        String::new()
    }

    fn block(&mut self, _site: u32, _instructions: usize) -> String {
        String::new()
    }

    fn instruction(&mut self, _site: u32, _step: &Step<'m>) -> String {
        String::new()
    }

    fn access(&mut self, _point: &AccessPoint<'m, '_>) -> String {
        String::new()
    }

    /// Comes after all points of a basic block. What it inserts comes after their PTX.
    fn rewrite_block(&mut self, _source: &str, _steps: &[Step<'m>], _edits: &mut Edits) {}
}

#[derive(Clone, Default)]
pub struct Surroundings {
    /// Whether the function may be handed addresses that no table lists.
    pub is_open: bool,
    /// Sets `%__cuvet_shared_start` and `%__cuvet_shared_end` again, so that they need no registers until then.
    pub shared_window: String,
}

pub struct AccessPoint<'m, 'p> {
    pub site: u32,
    pub step: &'p Step<'m>,
    pub access: &'p Access<'m>,
    /// Whether every thread that enters the block makes the whole access.
    pub is_certain: bool,
}
