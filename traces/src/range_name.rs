//! Programs number the ranges that they repeat.

/// Whether `name` is `stem`, alone or with a number after it.
pub fn is_numbered(name: &str, stem: &str) -> bool {
    let is_digit = |it: char| it.is_ascii_digit();
    let is_cut = |rest: &str| stem.ends_with(is_digit) && rest.starts_with(is_digit);
    name.strip_prefix(stem).is_some_and(|rest| !rest.contains(char::is_alphabetic) && !is_cut(rest))
}
