//! The functions of the user's tool that are called before instructions. A function's name chooses them.

use super::opcodes;
use super::user::ToolError;
use crate::syntax::{Guard, Instruction};

pub const NAME: &str = "cuvet_at_instruction";
pub const PARAMETER_BYTES: &[u64] = &[8, 4, 4, 4, 4];

#[derive(Clone, Debug)]
pub struct Callback {
    pub function: String,
    /// An opcode and parts of modifiers; none for every instruction.
    words: Vec<String>,
}

impl Callback {
    /// `None` for another function.
    pub fn named(function: &str) -> Result<Option<Self>, ToolError> {
        let unmangled = function.strip_prefix("_Z").map(|it| it.trim_start_matches(|c: char| c.is_ascii_digit()));
        if unmangled.is_some_and(|name| name.starts_with(NAME)) {
            return Err(ToolError::Mangled(function.to_owned()));
        }
        let Some(choice) = function.strip_prefix(NAME).filter(|it| it.is_empty() || it.starts_with('_')) else {
            return Ok(None);
        };
        let words = Vec::from_iter(choice.split('_').skip(1).map(str::to_owned));
        match words.first() {
            Some(opcode) if opcodes::number(opcode) == 0 => Err(ToolError::Opcode(function.to_owned())),
            _ => Ok(Some(Self { function: function.to_owned(), words })),
        }
    }

    pub fn wants(&self, instruction: &Instruction) -> bool {
        let has = |word: &String| instruction.modifiers.iter().flat_map(|it| it.split(['_', ':'])).any(|it| it == word);
        self.words.split_first().is_none_or(|(opcode, rest)| opcode == instruction.opcode && rest.iter().all(has))
    }
}

/// Calls `functions`, and then brings the lanes together again. A call may lose the carry flag, unless it is kept.
pub fn calls(functions: &[String], site: u32, instruction: &Instruction, keeps_carry: bool) -> String {
    let mut code =
        ".reg .b32 %__cuvet_lanes, %__cuvet_enabled, %__cuvet_carry;\nactivemask.b32 %__cuvet_lanes;\n".to_owned();
    code += &match instruction.guard {
        None => "mov.b32 %__cuvet_enabled, %__cuvet_lanes;\n".to_owned(),
        Some(Guard { predicate, negated }) => {
            let not = if negated { "!" } else { "" };
            format!("vote.sync.ballot.b32 %__cuvet_enabled, {not}{predicate}, %__cuvet_lanes;\n")
        }
    };
    code.extend(keeps_carry.then_some("addc.u32 %__cuvet_carry, 0, 0;\n"));
    let opcode = opcodes::number(instruction.opcode);
    for function in functions {
        code += &format!(
            "call {function}, (%__cuvet_context, {site}, {opcode}, %__cuvet_lanes, %__cuvet_enabled);\n\
             bar.warp.sync %__cuvet_lanes;\n"
        );
    }
    code.extend(keeps_carry.then_some("add.cc.u32 %__cuvet_carry, %__cuvet_carry, 0xffffffff;\n"));
    code
}
