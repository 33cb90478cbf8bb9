//! Finds the `syscall` instructions in machine code.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use libc::c_long;

/// Decoding that starts inside an instruction falls into step with the real ones long before this many bytes.
const RUN_UP: usize = 2048;
/// Fewer valid instructions in a row are data, or code for a processor that the decoder does not know.
const IN_STEP: usize = 16;
/// A general wrapper shifts at least this many arguments just before its call.
const SHIFTED: usize = 3;
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// The address of each system call in `code`, and its number, or `None` where it is given that, as a general wrapper is.
/// OpenSSL keeps tables among its code, so outside known functions only a number or a wrapper's shape makes a call.
pub fn system_calls(
    code: &[u8],
    is_in_function: impl Fn(usize) -> bool,
) -> impl Iterator<Item = (usize, Option<c_long>)> {
    memchr::memmem::find_iter(code, &SYSCALL).filter_map(move |at| {
        let (number, moves) = call_at_end(&code[at.saturating_sub(RUN_UP)..at + SYSCALL.len()])?;
        let address = code.as_ptr().addr() + at;
        (number.is_some() || moves >= SHIFTED || is_in_function(address)).then_some((address, number))
    })
}

/// Its number, and how many moves come right before it.
fn call_at_end(code: &[u8]) -> Option<(Option<c_long>, usize)> {
    // What `rax` holds. The outer `None` stands for a result of arithmetic, which no system call's number is.
    let mut number = Some(None);
    let (mut in_step, mut moves) = (IN_STEP, 0);
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    while decoder.can_decode() {
        let instruction = decoder.decode();
        let constant = constant_of(&instruction);
        in_step = if instruction.is_invalid() { 0 } else { in_step + 1 };
        number = match instruction.mnemonic() {
            Mnemonic::Syscall if !decoder.can_decode() => return number.filter(|_| in_step > IN_STEP).zip(Some(moves)),
            Mnemonic::Syscall | Mnemonic::Call | Mnemonic::Ret | Mnemonic::Jmp => Some(None),
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => number,
            _ if !matches!(instruction.op0_register(), Register::RAX | Register::EAX) => number,
            Mnemonic::Mov | Mnemonic::Movsxd | Mnemonic::Movzx | Mnemonic::Pop => Some(constant),
            _ => constant.map(Some),
        };
        moves = if instruction.mnemonic() == Mnemonic::Mov { moves + 1 } else { 0 };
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
