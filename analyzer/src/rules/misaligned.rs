use crate::judging::prelude::*;
use cuvet_replay::{Failure, Moment};
use cuvet_traces::library::{Library, Workspace};
use cuvet_traces::{CudaErrorKind, Fill, Node, Op};

rule! {
    /// An address or length is no multiple of the element size, or of the alignment that the call requires.
    ///
    /// ## What it finds
    ///
    /// - A memset of 2- or 4-byte elements at a misaligned address or pitch.
    /// - A refused virtual-memory call whose address, size or offset is no multiple of 2 MiB, or of a page for a
    ///   reservation.
    /// - A cuBLAS or cuTENSOR workspace that is not aligned to 256 bytes (16, if `cublasLtMatmul` accepted it).
    /// - A kernel's `MisalignedAddress` fault, with the launches that can have caused it.
    ///
    /// ## Why it matters
    ///
    /// The call is refused, or the kernel kills the context, often only for some input sizes.
    ///
    /// ## Example
    ///
    /// ```c
    /// cuMemsetD32(block + text_bytes, 0, 256);  // text_bytes can be odd
    /// ```
    ///
    /// ## Fix
    ///
    /// Round each offset up to its elements' alignment, or for virtual memory to `cuMemGetAllocationGranularity`.
    "misaligned", Deny, needs [Arguments, LibraryCalls, KernelAccesses]
}

const GRANULARITY: u64 = 2 << 20;
const PAGE: u64 = 4096;
const MEMSET_HELP: &str = "round the offset and pitch up to the element size, or use `cuMemsetD8`";
const MAPPING_HELP: &str = "round addresses, sizes and offsets to what `cuMemGetAllocationGranularity` gives";
const FAULT_HELP: &str = "align each pointer to the widest load or store that these kernels make through it";

struct Misfit {
    what: &'static str,
    value: u64,
    alignment: u64,
    help: &'static str,
}

#[derive(Default)]
pub struct State;

impl Judge for State {
    #[inline]
    fn accepted(&mut self, at: &Moment, findings: &mut Findings) {
        if matches!(at.call.op, Op::Fill(_) | Op::NodeAdd { .. } | Op::NodeSet { .. }) {
            self.explain_refusal(at, findings);
        }
    }

    #[inline(never)]
    fn explain_refusal(&mut self, at: &Moment, findings: &mut Findings) -> Option<FindingId> {
        let Misfit { what, value, alignment, help } = misfit(at)?;
        Some(findings.record(at.site, 1, ((RULE.name, what), &at.site.function), || {
            let shown = if what == "address" { format!("{value:#x}") } else { value.to_string() };
            let unit = words::count(alignment, "byte");
            let message = format!("the {what} in `{}`, {shown}, is no multiple of {unit}", at.site.function);
            let mut notes = vec![format!("it is {} past one", words::count(value % alignment, "byte"))];
            if let Some(block) = at.process.memory.live_at(value).filter(|_| what == "address") {
                let (offset, noun) = (value - block.start, block.kind.noun());
                notes.push(format!("it is at offset {offset} of the {noun} from {}", words::call(&block.made)));
            }
            notes.push(words::outcome(at.call));
            let details = json!({"kind": what, "value": shown, "alignment": alignment, "result": at.call.result()});
            finding(&RULE, at.site, message, notes, help, details)
        }))
    }

    fn explain_failure(&mut self, at: &Moment, failure: &Failure, findings: &mut Findings) -> Option<FindingId> {
        let Failure::Fault { suspects, .. } = failure else { return None };
        (at.call.result() == CudaErrorKind::MisalignedAddress).then(|| {
            let own = if suspects.is_empty() { self.explain_refusal(at, findings) } else { None };
            own.unwrap_or_else(|| record_fault(&RULE, at, suspects, FAULT_HELP, findings))
        })
    }

    fn library_returned(&mut self, case: &Case, findings: &mut Findings) -> Option<FindingId> {
        let (at, (Workspace { address, bytes }, need)) = (case.at, case.workspace()?);
        bytes.or(need.map(|(needed, _)| *needed)).filter(|&used| used > 0)?;
        let alignment = match case.call.library {
            // Its earlier releases ask for no more.
            Library::Cublas if at.call.function == "cublasLtMatmul" && !case.refused => 16,
            Library::Cublas | Library::Cutensor => 256,
            _ => return None,
        };
        let excess = Some(address % alignment).filter(|&excess| excess > 0)?;
        Some(findings.record(at.site, 1, ((RULE.name, "workspace"), &at.site.function), || {
            let message =
                format!("the workspace of `{}`, {address:#x}, is no multiple of {alignment} bytes", at.site.function);
            let notes = vec![format!("it is {} past one", words::count(excess, "byte")), words::outcome(at.call)];
            let details = json!({"kind": "workspace", "value": format!("{address:#x}"), "alignment": alignment});
            let help = "round the workspace's offset up to 256 bytes, or give it an allocation of its own";
            finding(&RULE, at.site, message, notes, help, case.details(details))
        }))
    }
}

/// Whether this rule accounts for the call's refusal.
pub fn explains(at: &Moment) -> bool {
    at.call.code != 0 && misfit(at).is_some()
}

fn misfit(at: &Moment) -> Option<Misfit> {
    use CudaErrorKind::{InvalidValue, MisalignedAddress, NotSupported, Success};
    let first = |values: &[(&'static str, u64)], alignment: u64, help| {
        let &(what, value) = values.iter().find(|(_, value)| alignment > 0 && !value.is_multiple_of(alignment))?;
        Some(Misfit { what, value, alignment, help })
    };
    let of_memset = |memset: &Fill| {
        let pitch = if memset.height > 1 { memset.pitch } else { 0 };
        let values = [("address", memset.address), ("pitch", pitch)];
        first(&values, memset.element_bytes.into(), MEMSET_HELP).filter(|_| memset.width > 0 && memset.height > 0)
    };
    let of_mapping = |values: &[_]| first(values, GRANULARITY, MAPPING_HELP);
    match (&at.call.op, at.call.result()) {
        (
            Op::Fill(memset)
            | Op::NodeAdd { work: Node::Fill(memset), .. }
            | Op::NodeSet { work: Node::Fill(memset), .. },
            Success | InvalidValue | MisalignedAddress,
        ) => of_memset(memset),
        (&Op::PhysicalCreate { bytes, .. }, InvalidValue) => of_mapping(&[("size", bytes)]),
        (&Op::AddressReserve { bytes, .. }, InvalidValue) => first(&[("size", bytes)], PAGE, MAPPING_HELP),
        (&Op::Map { address, bytes, offset, handle: 1.. }, InvalidValue | NotSupported) if address != 0 => {
            of_mapping(&[("address", address), ("size", bytes), ("offset", offset)])
        }
        (&(Op::Unmap { address, bytes } | Op::SetAccess { address, bytes }), InvalidValue)
            if at.process.memory.live_at(address).is_some() =>
        {
            of_mapping(&[("address", address), ("size", bytes)])
        }
        _ => None,
    }
}
