//! Knows a cache of bounded size by its source. While it fills, its calls are those of a leak.

use crate::input::source_files;
use cuvet_replay::{Location, Site};

/// Whether a function in the stack has Python's `@lru_cache`, which leaves no frame of its own.
pub fn is_in_lru_cache(site: &Site) -> bool {
    let lines_before = |Location { file, line, .. }: &Location| {
        let file = file.as_ref().filter(|it| it.ends_with(".py"))?;
        Some(Vec::from_iter(source_files::lines_from(file.as_ref(), 1)?.take((*line)? as usize)))
    };
    let mut places = site.source.iter().flat_map(|it| it.frames()).map(|it| it.location);
    places.any(|place| lines_before(&place).is_some_and(|lines| has_bounded_cache(&lines, &place.function)))
}

fn has_bounded_cache(lines: &[String], function: &str) -> bool {
    let header = format!("def {}(", function.rsplit('.').next().unwrap_or(function));
    let above = lines.iter().rev().map(|it| it.trim_start()).skip_while(|it| !it.starts_with(&header)).skip(1);
    let mut decorators = above.take_while(|it| it.starts_with('@')).filter_map(|it| it.split('#').next());
    decorators.any(|it| it.contains("lru_cache") && !it.contains("None"))
}

#[test]
fn only_the_functions_own_decorator_with_a_bound_counts() {
    let is_bounded = |text: &str| has_bounded_cache(&Vec::from_iter(text.lines().map(str::to_owned)), "Masks.causal");
    assert!(is_bounded("@lru_cache\ndef causal(n):\n  return ones(n)"));
    assert!(is_bounded("  @functools.lru_cache(maxsize=64)  # None leaks\n  @staticmethod\n  def causal(n): ones(n)"));
    assert!(!is_bounded("@lru_cache(maxsize=None)\ndef causal(n):") && !is_bounded("@cache\ndef causal(n):"));
    assert!(!is_bounded("@lru_cache\ndef other(n): pass\ndef causal(n):"));
}
