//! Kernel parameter layouts, from a token scan that never looks into a function's body.

use crate::lexer::{Lexer, Token, TokenKind, integer_value};

/// Above this, the assembler aligns a parameter within the constant bank, whose base depends on the GPU.
pub(crate) const LARGEST_PORTABLE_ALIGNMENT: u32 = 16;

/// A kernel's name and the place of each of its parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntrySignature {
    pub name: String,
    /// `(offset, size)` in bytes, as `cuFuncGetParamInfo` gives them.
    pub parameters: Vec<(u32, u32)>,
}

/// The kernels that `ptx` defines, in order. One whose layout is not certain is left out.
pub fn entry_signatures(ptx: &str) -> Vec<EntrySignature> {
    let mut tokens = Lexer::new(ptx);
    let mut signatures = Vec::new();
    while tokens.any(|token| token.text == ".entry") {
        signatures.extend(signature(tokens.clone().take_while(|token| token.text != ".entry")));
    }
    signatures
}

/// The size in bytes of a type such as `u32`, written without its dot; `None` for `pred` and opaque types.
pub fn type_size(name: &str) -> Option<u32> {
    Some(match name {
        "b8" | "u8" | "s8" => 1,
        "b16" | "u16" | "s16" | "f16" | "bf16" => 2,
        "b32" | "u32" | "s32" | "f32" | "f16x2" | "bf16x2" => 4,
        "b64" | "u64" | "s64" | "f64" => 8,
        "b128" => 16,
        _ => return None,
    })
}

fn signature<'a>(mut tokens: impl Iterator<Item = Token<'a>>) -> Option<EntrySignature> {
    let name = tokens.next().filter(|token| token.kind == TokenKind::Name)?.text;
    let mut words = tokens.map(|token| token.text).peekable();
    let mut parameters = Vec::new();
    if words.next_if_eq(&"(").is_some() {
        let list: Vec<&str> = words.by_ref().take_while(|word| *word != ")").collect();
        let mut end = 0u32;
        for declaration in list.split(|word| *word == ",").filter(|_| !list.is_empty()) {
            let (size, alignment) = size_and_alignment(declaration)?;
            let offset = end.checked_next_multiple_of(alignment)?;
            end = offset.checked_add(size)?;
            parameters.push((offset, size));
        }
    }
    // A declaration has no body. The semicolon of a `.pragma` before the body does not end the entry.
    loop {
        match words.next()? {
            "{" => return Some(EntrySignature { name: name.to_owned(), parameters }),
            ".pragma" => _ = words.find(|word| *word == ";")?,
            ";" | ".func" | "=" | ".section" => return None,
            _ => {}
        }
    }
}

fn size_and_alignment(declaration: &[&str]) -> Option<(u32, u32)> {
    let number = |text: &str| u32::try_from(integer_value(text)?).ok();
    let mut rest = declaration.strip_prefix(&[".param"])?;
    let (mut element, mut alignment, mut describes_pointee) = (None, 1, false);
    let mut dimensions = loop {
        rest = match rest {
            [".align", _, rest @ ..] if describes_pointee => rest,
            [".align", value, rest @ ..] if element.is_none() => {
                alignment = number(value).filter(|value| value.is_power_of_two())?;
                rest
            }
            [".ptr", rest @ ..] => {
                describes_pointee = true;
                rest
            }
            [".global" | ".shared" | ".const" | ".local", rest @ ..] if describes_pointee => rest,
            [word, rest @ ..] => match word.strip_prefix('.') {
                Some(name) if element.is_none() => {
                    element = Some(type_size(name)?);
                    rest
                }
                Some(_) => return None,
                None => break rest,
            },
            [] => return None,
        };
    };
    let mut size = element?;
    alignment = alignment.max(size);
    while let ["[", length, "]", rest @ ..] = dimensions {
        size = size.checked_mul(number(length)?)?;
        dimensions = rest;
    }
    (dimensions.is_empty() && alignment <= LARGEST_PORTABLE_ALIGNMENT).then_some((size, alignment))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(parameters: &str) -> Option<Vec<(u32, u32)>> {
        entry_signatures(&format!(".visible .entry k({parameters}) {{ ret; }}")).pop().map(|entry| entry.parameters)
    }

    #[test]
    fn aligns_naturally_or_as_told() {
        let list = ".param .u8 a, .param .u64 b, .param .u16 c, .param .align 16 .b8 d[20], .param.f32 e";
        assert_eq!(layout(list).unwrap(), [(0, 1), (8, 8), (16, 2), (32, 20), (52, 4)]);
        assert_eq!(layout(".param .u8 a, .param .align 2 .u32 b").unwrap(), [(0, 1), (4, 4)]);
        assert_eq!(layout("").unwrap(), []);
    }

    #[test]
    fn a_pointee_alignment_does_not_move_the_pointer() {
        let list = ".param .u32 a, .param .u64 .ptr .global .align 128 b, .param .u8 c, .param .u64 .ptr .align 1 d";
        assert_eq!(layout(list).unwrap(), [(0, 4), (8, 8), (16, 1), (24, 8)]);
    }

    #[test]
    fn leaves_out_what_is_not_certain() {
        for list in [
            ".param .texref t",
            ".param .b8 a[]",
            ".param .align 0 .b8 a[4]",
            ".param .align 64 .b8 map[128]",
            ".param .b64 a[4294967295]",
            ".param .u32 a,",
            ".reg .u32 a",
        ] {
            assert_eq!(layout(list), None, "{list}");
        }
    }

    #[test]
    fn finds_definitions_only_whatever_their_bodies_hold() {
        let ptx = "// .entry comment() {}\n.file 1 \".entry text() {}\"\n.extern .entry declared(.param .u32 a);
            .entry cut(.param .u32 .entry first .maxntid 8 .pragma \"nounroll\"; { ?! ]] }
            .func f() {} .entry second(.param .u32 a) {";
        let names: Vec<String> = entry_signatures(ptx).into_iter().map(|entry| entry.name).collect();
        assert_eq!(names, ["first", "second"]);
    }
}
