//! Operands, initializers and the constant expressions in them.

use crate::MAX_NESTING;
use crate::lexer::{Token, TokenKind, integer_value};
use crate::syntax::{Operand, OperandKind};

/// Splits at each `separator` that is outside all brackets. No tokens give no parts.
pub(crate) fn split<'t, 'a>(tokens: &'t [Token<'a>], separator: &str) -> Vec<&'t [Token<'a>]> {
    let mut depth = 0;
    let parts = tokens.split(|token| {
        depth += token.nesting();
        depth == 0 && token.text == separator
    });
    parts.filter(|_| !tokens.is_empty()).collect()
}

/// What lies between `open` and its partner, if those two are the first and last of `tokens`.
pub(crate) fn enclosed<'t, 'a>(tokens: &'t [Token<'a>], open: &str) -> Option<&'t [Token<'a>]> {
    let [first, inner @ .., last] = tokens else { return None };
    let mut depth = 0;
    let stays_open = |token: &Token| {
        depth += token.nesting();
        depth >= 0
    };
    let is_pair = matches!((first.text, last.text), ("(", ")") | ("[", "]") | ("{", "}"));
    (first.text == open && is_pair && inner.iter().all(stays_open) && depth == 0).then_some(inner)
}

#[derive(Clone, Copy)]
pub(crate) struct OperandReader<'a> {
    source: &'a str,
    depth: usize,
    /// In a call, `(1)` is an argument list; elsewhere it is a number.
    in_call: bool,
}

impl<'a> OperandReader<'a> {
    pub fn new(source: &'a str, in_call: bool) -> Self {
        Self { source, depth: 0, in_call }
    }

    pub fn list(self, tokens: &[Token<'a>]) -> Vec<Operand<'a>> {
        let mut position = tokens.first().map_or(0, |token| token.start);
        let read = |part: &[Token<'a>]| {
            let operand = self.operand(part).unwrap_or(Operand { kind: OperandKind::Other, span: position..position });
            position = operand.span.end;
            operand
        };
        split(tokens, ",").into_iter().map(read).collect()
    }

    /// `None` only if there are no tokens.
    pub fn operand(self, tokens: &[Token<'a>]) -> Option<Operand<'a>> {
        let span = tokens.first()?.start..tokens.last()?.end();
        Some(Operand { kind: self.kind(tokens).unwrap_or(OperandKind::Other), span })
    }

    fn kind(self, tokens: &[Token<'a>]) -> Option<OperandKind<'a>> {
        if self.depth >= MAX_NESTING {
            return None;
        }
        let nested = Self { depth: self.depth + 1, in_call: false, ..self };
        if let Some(inner) = enclosed(tokens, "(").filter(|_| self.in_call) {
            return Some(OperandKind::List(nested.list(inner)));
        }
        if let Some(inner) = enclosed(tokens, "{") {
            return Some(OperandKind::Vector(nested.list(inner)));
        }
        if let Some(inner) = enclosed(tokens, "[") {
            return match nested.kind(inner)? {
                OperandKind::Name(name) => Some(OperandKind::Address { base: Some(name), offset: 0 }),
                OperandKind::Offset { name, offset } => Some(OperandKind::Address { base: Some(name), offset }),
                OperandKind::Integer(offset) => Some(OperandKind::Address { base: None, offset }),
                _ => None,
            };
        }
        if let Some(constant) = integer(tokens).map(OperandKind::Integer).or_else(|| float(tokens)) {
            return Some(constant);
        }
        if let [left, right] = split(tokens, "|")[..] {
            return Some(OperandKind::Pair(Box::new([nested.operand(left)?, nested.operand(right)?])));
        }
        self.named(tokens)
    }

    fn named(self, tokens: &[Token<'a>]) -> Option<OperandKind<'a>> {
        let (first, rest) = tokens.split_first()?;
        let name = first.text;
        match (first.kind, rest) {
            (TokenKind::Name, []) => Some(OperandKind::Name(name)),
            (TokenKind::Name, [part]) if part.kind == TokenKind::Dotted && part.start == first.end() => {
                Some(OperandKind::Name(&self.source[first.start..part.end()]))
            }
            (TokenKind::Name, [sign, ..]) if matches!(sign.text, "+" | "-") => {
                Some(OperandKind::Offset { name, offset: integer(rest)? })
            }
            (TokenKind::Name, _) => Some(OperandKind::Element { name, index: integer(enclosed(rest, "[")?)? }),
            (_, [predicate]) if name == "!" && predicate.kind == TokenKind::Name => {
                Some(OperandKind::Not(predicate.text))
            }
            _ => None,
        }
    }
}

fn float<'a>(tokens: &[Token]) -> Option<OperandKind<'a>> {
    let (negative, literal) = match tokens {
        [literal] => (false, literal),
        [sign, literal] if sign.text == "-" => (true, literal),
        _ => return None,
    };
    let text = literal.text;
    let double = match text.as_bytes() {
        [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => {
            let bits = u32::from_str_radix(&text[2..], 16).ok()?;
            return Some(OperandKind::Float32(bits ^ (u32::from(negative) << 31)));
        }
        [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => u64::from_str_radix(&text[2..], 16).ok()?,
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] if text.contains(['.', 'e', 'E']) => {
            text.parse::<f64>().ok()?.to_bits()
        }
        _ => return None,
    };
    Some(OperandKind::Float64(double ^ (u64::from(negative) << 63)))
}

/// Evaluates an integer expression.
pub(crate) fn integer(mut tokens: &[Token]) -> Option<i64> {
    let value = expression(&mut tokens, 0, 0)?;
    tokens.is_empty().then_some(value)
}

fn expression(tokens: &mut &[Token], least_precedence: u8, depth: usize) -> Option<i64> {
    let mut left = primary(tokens, depth)?;
    while let Some(operator) = tokens.first().map(|token| token.text) {
        let precedence = match operator {
            "|" => 1,
            "^" => 2,
            "&" => 3,
            "<<" | ">>" => 4,
            "+" | "-" => 5,
            "*" | "/" | "%" => 6,
            _ => break,
        };
        if precedence < least_precedence {
            break;
        }
        tokens.split_off_first();
        let right = expression(tokens, precedence + 1, depth + 1)?;
        left = match operator {
            "|" => left | right,
            "^" => left ^ right,
            "&" => left & right,
            "+" => left.wrapping_add(right),
            "-" => left.wrapping_sub(right),
            "*" => left.wrapping_mul(right),
            "<<" => left.checked_shl(right.try_into().ok()?)?,
            // With the top bit set, the rest depend on signedness, which is not tracked.
            _ if left < 0 || right < 0 => return None,
            ">>" => left.checked_shr(right.try_into().ok()?)?,
            "/" => left.checked_div(right)?,
            _ => left.checked_rem(right)?,
        };
    }
    Some(left)
}

fn primary(tokens: &mut &[Token], depth: usize) -> Option<i64> {
    let token = tokens.split_off_first().filter(|_| depth < MAX_NESTING)?;
    match token.text {
        "+" => primary(tokens, depth + 1),
        "-" => primary(tokens, depth + 1).map(i64::wrapping_neg),
        "~" => primary(tokens, depth + 1).map(|value| !value),
        "!" => primary(tokens, depth + 1).map(|value| i64::from(value == 0)),
        "(" => {
            let value = expression(tokens, 0, depth + 1)?;
            (tokens.split_off_first()?.text == ")").then_some(value)
        }
        text if token.kind == TokenKind::Number => integer_value(text).map(u64::cast_signed),
        _ => None,
    }
}
