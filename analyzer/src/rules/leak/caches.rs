//! Knows a cache of bounded size by its source. While it fills, its calls are those of a leak.

use crate::input::source_files;
use cuvet_replay::{Location, Site};

const DEFAULT_CAPACITY: u64 = 128;

/// Of each function from `depth` inwards that has Python's `@lru_cache`, which leaves no frame of its own.
pub fn capacities(site: &Site, depth: usize) -> impl Iterator<Item = u64> {
    let places = site.source.iter().flat_map(|it| it.frames()).skip(depth).map(|it| it.location);
    places.filter_map(|Location { file, line, function, .. }| {
        let lines = source_files::lines_from(file.filter(|it| it.ends_with(".py"))?.as_ref(), 1)?;
        capacity(&Vec::from_iter(lines.take(line? as usize)), &function)
    })
}

fn capacity(lines: &[String], function: &str) -> Option<u64> {
    let header = format!("def {}(", function.rsplit('.').next().unwrap_or(function));
    let above = lines.iter().rev().map(|it| it.trim_start()).skip_while(|it| !it.starts_with(&header)).skip(1);
    let mut decorators = above.take_while(|it| it.starts_with('@')).filter_map(|it| it.split('#').next());
    let (_, arguments) = decorators.find_map(|it| it.split_once("lru_cache"))?;
    let first = arguments.trim_start_matches('(').split([',', ')']).next()?;
    match first.trim_start_matches("maxsize").trim_matches([' ', '=', '\r']) {
        "None" => None,
        "" => Some(DEFAULT_CAPACITY),
        // A name or an expression may be any number.
        size => Some(size.parse().unwrap_or(u64::MAX)),
    }
}

#[test]
fn only_the_functions_own_decorator_with_a_bound_counts() {
    let of = |text: &str| capacity(&Vec::from_iter(text.lines().map(str::to_owned)), "Masks.causal");
    assert_eq!(of("@lru_cache\ndef causal(n):\n  return ones(n)"), Some(128));
    assert_eq!(of("  @functools.lru_cache(maxsize=64)  # None leaks\n  @staticmethod\n  def causal(n):"), Some(64));
    assert_eq!(of("@lru_cache(SIZE, typed=True)\ndef causal(n):"), Some(u64::MAX));
    assert_eq!([of("@lru_cache(maxsize = None)\ndef causal(n):"), of("@cache\ndef causal(n):")], [None; 2]);
    assert_eq!(of("@lru_cache\ndef other(n): pass\ndef causal(n):"), None);
}
