//! Finds the `syscall` instructions in machine code.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use libc::c_long;

/// Decoding that starts inside an instruction falls into step with the real ones long before this many bytes.
const RUN_UP: usize = 2048;
/// Fewer valid instructions in a row are data, or code for a processor that the decoder does not know.
const IN_STEP: usize = 16;
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// The number of each system call in `code`, or `None` where it is given the number, as a general wrapper is.
pub fn system_calls(code: &[u8]) -> impl Iterator<Item = Option<c_long>> {
    let ends = memchr::memmem::find_iter(code, &SYSCALL).map(|start| start + SYSCALL.len());
    ends.filter_map(|end| call_at_end(&code[end.saturating_sub(RUN_UP)..end]))
}

fn call_at_end(code: &[u8]) -> Option<Option<c_long>> {
    // What `rax` holds. The outer `None` stands for a result of arithmetic, which no system call's number is.
    let mut number = Some(None);
    let (mut in_step, mut names_futex) = (IN_STEP, false);
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    while decoder.can_decode() {
        let instruction = decoder.decode();
        let constant = constant_of(&instruction);
        in_step = if instruction.is_invalid() { 0 } else { in_step + 1 };
        names_futex |= constant == Some(libc::SYS_futex);
        number = match instruction.mnemonic() {
            // OpenMP's runtimes keep that number in another register while they spin.
            Mnemonic::Syscall if !decoder.can_decode() => {
                return number.filter(|_| in_step > IN_STEP).map(|it| it.or(names_futex.then_some(libc::SYS_futex)));
            }
            Mnemonic::Syscall | Mnemonic::Call | Mnemonic::Ret | Mnemonic::Jmp => Some(None),
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => number,
            _ if !matches!(instruction.op0_register(), Register::RAX | Register::EAX) => number,
            Mnemonic::Mov | Mnemonic::Movsxd | Mnemonic::Movzx | Mnemonic::Pop => Some(constant),
            _ => constant.map(Some),
        };
    }
    None
}

/// The value that it leaves in a register, if that is always the same.
fn constant_of(instruction: &Instruction) -> Option<c_long> {
    match instruction.mnemonic() {
        _ if instruction.op0_register() == Register::None => None,
        Mnemonic::Mov => instruction.try_immediate(1).ok().map(|it| it as c_long),
        Mnemonic::Xor if instruction.op0_register() == instruction.op1_register() => Some(0),
        _ => None,
    }
}
