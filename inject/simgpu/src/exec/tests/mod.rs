mod arithmetic;
mod calls;
mod faults;
mod kernels;
mod rounding;

use super::{CompileError, Fault, GlobalMemory, Launch, Program, Region};

const HEADER: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";
/// Buffer `n` lies at `(n + 1) * SPACING`.
const SPACING: u64 = 1 << 32;

struct Buffers {
    contents: Vec<Vec<u8>>,
    writable: bool,
}

// SAFETY: a launch borrows the buffers exclusively, so none is resized or freed while it runs.
unsafe impl GlobalMemory for Buffers {
    fn region(&mut self, address: u64) -> Option<Region> {
        let buffer = self.contents.get_mut((address / SPACING).checked_sub(1)? as usize)?;
        let (len, offset) = (buffer.len() as u64, address % SPACING);
        let region = Region { start: address - offset, len, host: buffer.as_mut_ptr(), writable: self.writable };
        (offset < len).then_some(region)
    }

    fn malloc(&mut self, _size: u64) -> Option<u64> {
        None
    }

    fn free(&mut self, _address: u64) -> bool {
        false
    }
}

/// A kernel with registers declared, `%data` pointing at its buffer, `%t` its `%tid.x` and `%own` at word `%t`.
struct Kernel<'a> {
    preamble: &'a str,
    body: &'a str,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: u32,
    writable: bool,
}

impl<'a> Kernel<'a> {
    fn new(threads: u32, body: &'a str) -> Self {
        Kernel { preamble: "", body, grid: [1; 3], block: [threads, 1, 1], dynamic_shared_bytes: 0, writable: true }
    }

    fn source(&self) -> String {
        format!(
            "{HEADER}{}\n.entry test(.param .u64 data) {{
             .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %t, %r<16>; .reg .b64 %data, %own, %d<4>;
             ld.param.u64 %data, [data]; mov.u32 %t, %tid.x; mad.wide.u32 %own, %t, 4, %data;\n{}\n}}",
            self.preamble, self.body
        )
    }

    fn run(&self, words: &[u32]) -> Result<Vec<u32>, Fault> {
        let program = compile(&self.source()).unwrap();
        let mut contents = vec![words.iter().flat_map(|word| word.to_le_bytes()).collect()];
        let addresses: Vec<u64> = (2..).take(program.globals().len()).map(|index| index * SPACING).collect();
        contents.extend(program.globals().iter().map(|global| global.value(&addresses)));
        let launch = Launch {
            kernel: 0,
            grid: self.grid,
            block: self.block,
            dynamic_shared_bytes: self.dynamic_shared_bytes,
            parameters: &SPACING.to_le_bytes(),
            global_addresses: &addresses,
        };
        let mut buffers = Buffers { contents, writable: self.writable };
        program.run(&launch, &mut buffers).0?;
        Ok(buffers.contents[0].as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    }
}

fn compile(source: &str) -> Result<Program, CompileError> {
    Program::compile(&[source], false)
}

fn each(threads: u32, value: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..threads).map(value).collect()
}

/// What each thread leaves in `%r0`.
fn per_thread(threads: u32, body: &str) -> Vec<u32> {
    Kernel::new(threads, &format!("{body}; st.global.b32 [%own], %r0;")).run(&vec![0; threads as usize]).unwrap()
}
