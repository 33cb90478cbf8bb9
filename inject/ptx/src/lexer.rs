//! Splits PTX into tokens. It never fails: what it does not know comes out as [`TokenKind::Symbol`].

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    /// `add`, `%r1`, `$L__BB0_1`, `_`.
    Name,
    /// A directive, type, modifier or vector component, with its dot: `.reg`, `.shared::cta`, `.x`.
    Dotted,
    Number,
    /// With its quotes.
    String,
    /// One character, or an operator of two such as `<<`.
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub start: usize,
}

impl<'a> Token<'a> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// The text after the dot, if this is a dotted word.
    pub fn directive(&self) -> Option<&'a str> {
        self.text.strip_prefix('.').filter(|_| self.kind == TokenKind::Dotted)
    }

    /// How this token changes the depth of brackets.
    pub fn nesting(&self) -> isize {
        match self.text {
            "(" | "[" | "{" => 1,
            ")" | "]" | "}" => -1,
            _ => 0,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    source: &'a str,
    position: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, position: 0 }
    }

    fn skip_blanks_and_comments(&mut self) -> &'a str {
        let mut rest = &self.source[self.position..];
        loop {
            // Images end in NUL, and Triton separates lines with it.
            rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == '\0');
            if rest.starts_with("//") {
                rest = rest.trim_start_matches(|c| c != '\n' && c != '\0');
            } else if let Some(comment) = rest.strip_prefix("/*") {
                rest = comment.split_once("*/").map_or("", |(_, after)| after);
            } else {
                self.position = self.source.len() - rest.len();
                return rest;
            }
        }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let rest = self.skip_blanks_and_comments();
        let bytes = rest.as_bytes();
        let (kind, length) = match bytes {
            [b'0'..=b'9', ..] => (TokenKind::Number, number_length(bytes)),
            [b'%', next, ..] if is_word_byte(*next) => (TokenKind::Name, word_end(bytes, 1)),
            [first, ..] if is_word_byte(*first) => (TokenKind::Name, word_end(bytes, 1)),
            [b'.', next, ..] if is_word_byte(*next) => (TokenKind::Dotted, dotted_length(bytes)),
            [b'"', ..] => (TokenKind::String, string_length(bytes)),
            [b'<', b'<' | b'=', ..] | [b'>', b'>' | b'=', ..] | [b'=' | b'!', b'=', ..] => (TokenKind::Symbol, 2),
            [b'&', b'&', ..] | [b'|', b'|', ..] => (TokenKind::Symbol, 2),
            _ => (TokenKind::Symbol, rest.chars().next()?.len_utf8()),
        };
        let token = Token { kind, text: &rest[..length], start: self.position };
        self.position += length;
        Some(token)
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

fn word_end(bytes: &[u8], from: usize) -> usize {
    from + bytes[from..].iter().take_while(|byte| is_word_byte(**byte)).count()
}

fn dotted_length(bytes: &[u8]) -> usize {
    let mut end = word_end(bytes, 1);
    while bytes[end..].starts_with(b"::") {
        end = word_end(bytes, end + 2);
    }
    end
}

fn number_length(bytes: &[u8]) -> usize {
    let mut end = word_end(bytes, 1);
    if bytes[..end].iter().all(u8::is_ascii_digit) && bytes.get(end) == Some(&b'.') {
        end = word_end(bytes, end + 1);
    }
    // `1e-3` goes on after its sign; `0x1e-3` is a subtraction.
    let (mantissa, last) = (&bytes[..end - 1], bytes[end - 1]);
    let is_decimal = mantissa.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    if is_decimal && matches!(last, b'e' | b'E') && matches!(bytes.get(end), Some(b'+' | b'-')) {
        end = word_end(bytes, end + 1);
    }
    end
}

/// An unclosed string ends with its line, so that one stray quote cannot swallow the module.
fn string_length(bytes: &[u8]) -> usize {
    let mut escaped = false;
    for (index, byte) in bytes.iter().enumerate().skip(1) {
        match byte {
            b'"' if !escaped => return index + 1,
            b'\n' => return index,
            _ => escaped = *byte == b'\\' && !escaped,
        }
    }
    bytes.len()
}

/// The value of a decimal, hexadecimal, octal or binary literal, which may end in `U`.
pub(crate) fn integer_value(text: &str) -> Option<u64> {
    let text = text.strip_suffix('U').unwrap_or(text);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(source: &str) -> Vec<&str> {
        Lexer::new(source).map(|token| token.text).collect()
    }

    #[test]
    fn splits_dense_text() {
        assert_eq!(texts(".reg.b8 %b <6>;"), [".reg", ".b8", "%b", "<", "6", ">", ";"]);
        assert_eq!(
            texts("ld.shared::cta.L2::128B a,%tid.x"),
            ["ld", ".shared::cta", ".L2::128B", "a", ",", "%tid", ".x"]
        );
        assert_eq!(texts("1.5e-3 0x1e-3 1<<2"), ["1.5e-3", "0x1e", "-", "3", "1", "<<", "2"]);
    }

    #[test]
    fn comments_and_strings_hide_their_content() {
        assert_eq!(texts("a // b\0c /* d\n */ \"e\\\" //\" é /* f"), ["a", "c", "\"e\\\" //\"", "é"]);
    }

    #[test]
    fn reads_every_radix() {
        assert_eq!(["10", "010", "0x10", "0b10", "0", "7U"].map(integer_value), [10, 8, 16, 2, 0, 7].map(Some));
        assert_eq!(["09", "0x", "1.0", "18446744073709551616"].map(integer_value), [None; 4]);
    }
}
