//! How the names of ranges compare. Programs number them, as in `step 17`, and those are one range.

pub use cuvet_traces::is_numbered;
use wildmatch::WildMatch;

/// The range that the pytest plugin puts around a fixture which a running test asks for. It is no part of that test.
pub const FIXTURE: &str = "pytest fixture";

/// What a user writes to mean a range: as [`is_numbered`], or with the wildcards `*` and `?`.
pub struct Pattern(WildMatch, String);

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self(WildMatch::new(text), text.to_owned())
    }

    pub fn matches(&self, name: &str) -> bool {
        is_numbered(name, &self.1) || self.0.matches(name)
    }
}

pub fn stem(name: &str) -> &str {
    Some(name.trim_end_matches(|it: char| !it.is_alphabetic())).filter(|stem| !stem.is_empty()).unwrap_or(name)
}

/// Keeps the ranges that `other` has too, without their numbers where those differ.
pub fn narrow(common: &mut Vec<String>, other: &[impl AsRef<str>]) {
    common.retain_mut(|name| {
        if other.iter().any(|it| it.as_ref() == name) {
            return true;
        }
        name.truncate(stem(name).len());
        other.iter().any(|it| stem(it.as_ref()) == name)
    });
}

#[test]
fn numbers_are_set_aside_but_not_cut() {
    let matches = |pattern, name| Pattern::new(pattern).matches(name);
    assert!(matches("decode", "decode") && matches("decode", "decode #17") && matches("dec*", "decoder"));
    assert!(!matches("decode", "decoder") && !matches("layer 1", "layer 12") && matches("layer 1", "layer 1.2"));
    let mut common = ["resnet50", "step 1", "forward"].map(String::from).to_vec();
    narrow(&mut common, &["resnet50", "step 2", "backward"]);
    assert_eq!(common, ["resnet50", "step"]);
}
