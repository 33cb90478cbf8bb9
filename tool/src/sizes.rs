//! Sizes on the command line.

pub fn budget(text: &str) -> Result<u64, String> {
    positive(text, "budget")
}

pub fn limit(text: &str) -> Result<u64, String> {
    positive(text, "limit")
}

pub fn redzone(text: &str) -> Result<u64, &'static str> {
    limit(text).ok().filter(|&bytes| bytes <= 1 << 20).ok_or("give a size from 1 byte to 1MiB, such as 256 or 4KiB")
}

fn positive(text: &str, noun: &str) -> Result<u64, String> {
    match parse_size::parse_size(text.trim()) {
        Ok(0) => Err(format!("a {noun} must be at least 1 byte; leave the option out for no {noun}")),
        outcome => outcome.map_err(|error| format!("{error}; give bytes, or a size such as 3MiB or \"2 GB\"")),
    }
}

#[test]
fn sizes_take_any_case_and_an_optional_space() {
    for (text, bytes) in [("4096", 4096), ("3MiB", 3 << 20), ("2 GB", 2_000_000_000), ("1.5gib", 3 << 29), ("7 b", 7)] {
        assert_eq!(budget(text), Ok(bytes), "{text}");
    }
    for text in ["0", "0 MiB", "", "-1", "MiB", "3 apples", "99999999 EiB"] {
        assert!(budget(text).is_err(), "{text}");
    }
}
