//! Puts source lines back into a cubin's PTX, whose `.loc` and `.file` lines the assembler has blanked.
//!
//! The cubin has two DWARF line tables over its machine code: one of source lines, and one of lines of that PTX.

use crate::syntax::{Block, Function, Instruction, Item, Operand, Statement};
use gimli::{DebugLine, DebugLineOffset, EndianSlice, LittleEndian};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// A file's number in [`Table::files`], and a line.
type Place = (usize, u64);

#[derive(Default)]
struct Table {
    files: Vec<PathBuf>,
    /// For each function: its size, and by address, the place of the code from there on.
    functions: Vec<(u64, BTreeMap<u64, Place>)>,
}

impl Table {
    fn read(section: &[u8]) -> Option<Self> {
        let (lines, mut table, mut offset) = (DebugLine::new(section, LittleEndian), Self::default(), 0);
        while offset < section.len() {
            let program = lines.program(DebugLineOffset(offset), 8, None, None).ok()?;
            let header = program.header();
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
            let text = |value| match value {
                Some(gimli::AttributeValue::String(text)) => EndianSlice::to_string_lossy(&text).into_owned(),
                _ => String::new(),
            };
            let first_file = table.files.len();
            for file in header.file_names() {
                table.files.push(PathBuf::from(text(file.directory(header))).join(text(Some(file.path_name()))));
            }
            let (mut rows, mut places) = (program.rows(), BTreeMap::new());
            while let Some((_, row)) = rows.next_row().ok()? {
                if row.end_sequence() {
                    table.functions.push((row.address(), std::mem::take(&mut places)));
                } else {
                    let file = first_file.saturating_add(usize::try_from(row.file_index()).ok()?);
                    places.insert(row.address(), (file, row.line().map_or(0, u64::from)));
                }
            }
        }
        Some(table)
    }
}

/// `None` if the tables cannot be read, or do not match.
pub(super) fn restore(ptx: &str, source_table: &[u8], ptx_table: &[u8]) -> Option<String> {
    let (source, assembled) = (Table::read(source_table)?, Table::read(ptx_table)?);
    let sizes = |table: &Table| Vec::from_iter(table.functions.iter().map(|function| function.0));
    (sizes(&source) == sizes(&assembled)).then_some(())?;
    let mut places = BTreeMap::new();
    for ((_, in_source), (_, in_ptx)) in source.functions.iter().zip(&assembled.functions) {
        for (address, &(_, line)) in in_ptx {
            let place = in_source.range(..=address).next_back().map(|(_, place)| *place);
            if let Some(place) = place.filter(|(file, _)| (1..=source.files.len()).contains(file)) {
                places.entry(line).or_insert(place);
            }
        }
    }
    let (module, mut instructions) = (crate::parse(ptx).ok()?, Vec::new());
    for item in &module.items {
        if let Item::Function(Function { body: Some(body), .. }) = item {
            list_instructions(body, &mut instructions);
        }
    }
    let (mut text, mut done, mut line, mut current) = (String::new(), 0, 1, None);
    for (index, start) in instructions.iter().map(|it| it.span.start).enumerate() {
        let gap = &ptx[done..start];
        line += gap.matches('\n').count() as u64;
        // An instruction that left no code of its own has the line of the one before, unless a `.loc` may have come between.
        let own =
            places.get(&line).map(|&(file, line)| (file, line.saturating_sub(drift(ptx, &instructions[..=index]))));
        let place = own.or(current.filter(|_| !gap.contains("\n\n")));
        text += gap;
        if std::mem::replace(&mut current, place) != place {
            let (file, line) = place.unwrap_or((1, 0));
            text += &format!(".loc {file} {line} 0\n\t");
        }
        done = start;
    }
    text += &ptx[done..];
    for (index, file) in source.files.iter().enumerate() {
        let name = file.to_string_lossy().replace(|it: char| it.is_control() || matches!(it, '"' | '\\'), "?");
        text += &format!("\n.file {} \"{name}\"\n", index + 1);
    }
    Some(text)
}

/// LLVM gives each further statement of a piece of inline assembly the next source line. Triton's loads are such
/// pieces, which first set each result by a `mov`. Gives by how many lines that has moved the last instruction.
fn drift(ptx: &str, instructions: &[&Instruction]) -> u64 {
    let Some((load, before)) = instructions.split_last() else { return 0 };
    let results = load.operands.first().map_or(&[][..], Operand::parts);
    let sets_result = |it: &&&Instruction| {
        it.opcode == "mov"
            && it.operands.first().is_some_and(|set| results.iter().any(|result| result.kind == set.kind))
    };
    let first = before.iter().rev().take(results.len()).take_while(sets_result).last();
    let blanked = first.filter(|_| matches!(load.opcode, "ld" | "atom")).map(|it| &ptx[it.span.end..load.span.start]);
    blanked.map_or(0, |text| text.matches("\n\n").count() as u64)
}

fn list_instructions<'m>(block: &'m Block<'m>, list: &mut Vec<&'m Instruction<'m>>) {
    for statement in &block.statements {
        match statement {
            Statement::Instruction(instruction) => list.push(instruction),
            Statement::Block(inner) => list_instructions(inner, list),
            _ => {}
        }
    }
}
