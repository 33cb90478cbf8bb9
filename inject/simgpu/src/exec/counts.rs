//! The interpreter's own account of a launch, against which instrumentation is tested.
//!
//! An instruction counts once for each thread that reaches it, even if its guard is false. Bytes count only where it is
//! true, under the space that the instruction names; generic accesses are `global`. `atom` and `red` both read and
//! write. `cp.async` reads its source size and writes its whole size.

/// What an [`Operation::Count`](super::code::Operation::Count) adds to. The first four are bytes.
#[derive(Clone, Copy)]
pub(super) struct Counter(usize);

impl Counter {
    pub const GLOBAL_READ: Self = Self(0);
    pub const GLOBAL_WRITTEN: Self = Self(1);
    pub const SHARED_READ: Self = Self(2);
    pub const SHARED_WRITTEN: Self = Self(3);
}

const BYTE_COUNTERS: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Counts {
    bytes: [u64; BYTE_COUNTERS],
    instructions: Vec<(String, u64)>,
}

impl Counts {
    pub(super) fn counter_for(&mut self, opcode: &str) -> Counter {
        let index = self.instructions.iter().position(|(known, _)| known == opcode).unwrap_or_else(|| {
            self.instructions.push((opcode.to_owned(), 0));
            self.instructions.len() - 1
        });
        Counter(BYTE_COUNTERS + index)
    }

    pub(super) fn add(&mut self, Counter(index): Counter, amount: u64) {
        match index.checked_sub(BYTE_COUNTERS) {
            Some(opcode) => self.instructions[opcode].1 += amount,
            None => self.bytes[index] += amount,
        }
    }

    /// PTX names hold nothing that JSON would have to escape.
    pub fn json_line(&self, kernel: &str) -> String {
        let executed = self.instructions.iter().filter(|(_, count)| *count > 0);
        let mut pairs: Vec<_> = executed.map(|(opcode, count)| format!(r#""{opcode}":{count}"#)).collect();
        pairs.sort();
        let [global, shared] = [&self.bytes[..2], &self.bytes[2..]]
            .map(|bytes| format!(r#"{{"read":{},"written":{}}}"#, bytes[0], bytes[1]));
        let instructions = pairs.join(",");
        format!(r#"{{"kernel":"{kernel}","instructions":{{{instructions}}},"global":{global},"shared":{shared}}}"#)
            + "\n"
    }
}
