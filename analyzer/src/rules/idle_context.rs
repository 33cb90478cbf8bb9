//! `idle-context`, in more detail than its manual.
//!
//! Pinned host memory is no use of a device. A process that failed, or gave no device work, is not judged.

use crate::judging::prelude::*;
use cuvet_replay::{Process, Site};

rule! {
    /// A process has a context on a device that it never uses, while it works on another.
    ///
    /// ## What it finds
    ///
    /// A context on a device that gets no work and no memory, with the line that made it. One that is released before
    /// any more work, or has peer access enabled, is exempt.
    ///
    /// ## Why it matters
    ///
    /// A context takes some hundred MiB. Each thread starts on device 0, so every rank can put one there.
    ///
    /// ## Example
    ///
    /// ```python
    /// torch.cuda.synchronize()  # on device 0
    /// torch.cuda.set_device(rank)
    /// ```
    ///
    /// ## Fix
    ///
    /// Choose the device before the first CUDA call of each thread, or hide the others with `CUDA_VISIBLE_DEVICES`.
    "idle-context", Warn, needs [Arguments]
}

#[derive(Default)]
pub struct State;

impl Judge for State {
    fn process_ended(&mut self, process: &Process, _: &Options, findings: &mut Findings) {
        let devices = &process.device_uses.by_device;
        let lacks_calls =
            process.may_lack_objects || process.lacks_arguments || process.lacks_work || process.window.is_cut;
        let used = Vec::from_iter(devices.iter().filter(|(_, it)| it.has_work).map(|(&number, _)| number));
        // A process that failed, or is still running, may not have got to a device's turn.
        let has_failed = process.ending.and_then(words::failure).is_some() || process.stalls.is_running;
        if lacks_calls || process.device_uses.has_unplaced_work || used.is_empty() || has_failed {
            return;
        }
        for (&number, device) in devices.iter().filter(|(_, it)| !it.has_work && !it.is_needed) {
            if let Some(made) = device.lasting_context() {
                findings.record(made, 1, (RULE.name, ()), || describe(process, made, number, &used));
            }
        }
    }
}

fn describe(process: &Process, made: &Site, device: i32, used: &[i32]) -> Finding {
    let noun = if used.len() == 1 { "device" } else { "devices" };
    let others = words::list(used.iter().map(i32::to_string), 8);
    let message = format!("a context is made on device {device} and gets no work; the process uses {noun} {others}");
    let is_main = made.origin.tid == made.origin.pid;
    let thread = if is_main { "the main thread".to_owned() } else { format!("thread {}", made.origin.tid) };
    let notes = vec![format!("{thread} made it, in {}", words::call(made))];
    let choose = if process.memory.has_tensors() { "call `torch.cuda.set_device`" } else { "choose the device" };
    let when = if is_main { "before the first CUDA call" } else { "in this thread too, since each starts on device 0" };
    let help = format!("{choose} {when}, or hide the other devices with `CUDA_VISIBLE_DEVICES`");
    finding(&RULE, made, message, notes, &help, json!({"device": device, "used_devices": used}))
}
