//! Text from a trace, made safe to show.

use std::borrow::Cow;

/// Escapes what would start a line, move the cursor or reorder the text in a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let special =
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(special) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::new();
    for letter in text.chars() {
        match special(letter) {
            true => escaped.extend(letter.escape_default()),
            false => escaped.push(letter),
        }
    }
    Cow::Owned(escaped)
}

#[test]
fn control_characters_are_escaped_and_letters_are_not() {
    assert_eq!(printable("a\n\x1b[2J\u{202e}é<\"b\">"), "a\\n\\u{1b}[2J\\u{202e}é<\"b\">");
}
