//! Declarations of variables, registers and parameters.

use crate::lexer::{Token, TokenKind, integer_value};
use crate::operand::{OperandReader, enclosed, integer, split};
use crate::syntax::{Span, Variable};

pub(crate) fn is_linkage(name: &str) -> bool {
    matches!(name, "visible" | "extern" | "weak" | "common")
}

pub(crate) fn is_state_space(name: &str) -> bool {
    matches!(name, "reg" | "sreg" | "param" | "local" | "shared" | "global" | "const" | "tex")
}

/// The variables of one declaration, given without its semicolon; `None` if its form is unknown.
pub(crate) fn declaration<'a>(source: &'a str, mut tokens: &[Token<'a>], span: Span) -> Option<Vec<Variable<'a>>> {
    let mut common = Variable { span, ..Variable::default() };
    let mut describes_pointee = false;
    while let Some(word) = tokens.first()?.directive() {
        tokens.split_off_first();
        match word {
            "ptr" => describes_pointee = true,
            "align" => {
                let alignment = integer_value(tokens.split_off_first()?.text)?;
                if !describes_pointee {
                    common.alignment = Some(alignment);
                }
            }
            "attribute" => skip_parentheses(&mut tokens)?,
            "v2" | "v4" | "v8" => common.vector = word[1..].parse().ok(),
            _ if is_linkage(word) => common.linkage = Some(word),
            _ if is_state_space(word) && describes_pointee => {}
            _ if is_state_space(word) && common.space.is_empty() => common.space = word,
            _ if common.element_type.is_empty() => common.element_type = word,
            _ => return None,
        }
    }
    if common.space.is_empty() || common.element_type.is_empty() {
        return None;
    }
    split(tokens, ",").into_iter().map(|part| declarator(source, part, common.clone())).collect()
}

fn skip_parentheses(tokens: &mut &[Token]) -> Option<()> {
    let mut depth = 0;
    loop {
        depth += tokens.split_off_first()?.nesting();
        if depth <= 0 {
            return Some(());
        }
    }
}

fn declarator<'a>(source: &'a str, mut tokens: &[Token<'a>], mut variable: Variable<'a>) -> Option<Variable<'a>> {
    variable.name = tokens.split_off_first().filter(|token| token.kind == TokenKind::Name)?.text;
    while let Some(token) = tokens.first() {
        match token.text {
            "<" => {
                let [_, count, close] = tokens.split_off(..3)? else { return None };
                variable.count = Some(integer_value(count.text).filter(|_| close.text == ">")?);
            }
            "[" => {
                let close = tokens.iter().position(|token| token.text == "]")?;
                variable.dimensions.push(match enclosed(tokens.split_off(..=close)?, "[")? {
                    [] => None,
                    length => Some(integer(length)?.try_into().ok()?),
                });
            }
            "=" => {
                variable.initializer = Some(OperandReader::new(source, false).operand(&tokens[1..])?);
                break;
            }
            _ => return None,
        }
    }
    Some(variable)
}
