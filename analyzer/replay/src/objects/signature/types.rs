//! The types of a C++ kernel's parameters, as a demangler spells them.

/// Longer names are not worth their demangling.
const LONGEST_NAME: usize = 16 << 10;

pub fn of_parameters(mangled: &str) -> Option<Vec<String>> {
    let symbol = cpp_demangle::Symbol::new(Some(mangled).filter(|it| it.len() <= LONGEST_NAME)?).ok()?;
    // Substitutions can double a name's length with each few bytes.
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &cpp_demangle::DemangleOptions::new()).ok()?;
    // An empty parameter pack leaves an empty item.
    Some(last_list(&text.0).into_iter().filter(|it| !it.is_empty()).map(String::from).collect())
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 16 * LONGEST_NAME { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// The items between the brackets that end `text`, such as a function's parameters or a template's arguments.
pub fn last_list(text: &str) -> Vec<&str> {
    let (mut items, mut depth, mut end) = (Vec::new(), 0, text.len().saturating_sub(1));
    for (at, byte) in text.bytes().enumerate().rev() {
        depth += i32::from(matches!(byte, b')' | b'>' | b'}')) - i32::from(matches!(byte, b'(' | b'<' | b'{'));
        if depth == 0 && at + 1 == text.len() || depth < 0 {
            break;
        } else if depth == 0 || depth == 1 && byte == b',' {
            items.push(text[at + 1..std::mem::replace(&mut end, at)].trim());
        }
        if depth == 0 {
            break;
        }
    }
    items.reverse();
    items
}

/// What a pointer points to.
pub fn target_of(kind: &str) -> Option<&str> {
    kind.trim_end_matches(" restrict").trim_end_matches(" const").strip_suffix('*')
}

/// What the pointers of a `std::array`, or of PyTorch's older `Array`, point to.
pub fn target_of_array(kind: &str) -> Option<&str> {
    let is_array = ["std::array<", "cuda::std::array<", "at::detail::Array<"].iter().any(|it| kind.starts_with(it));
    target_of(last_list(kind).first().filter(|_| is_array)?)
}

pub fn is_reverse_iterator(kind: &str) -> bool {
    kind.split('<').next().is_some_and(|it| it.ends_with("reverse_iterator"))
}

pub fn is_const(kind: &str) -> bool {
    kind.ends_with(" const")
}

pub fn is_number(kind: &str) -> bool {
    is_integer(kind) || matches!(kind, "float" | "double")
}

/// An `unsigned long long` may be a `CUdeviceptr`, and so is not listed.
pub fn is_integer(kind: &str) -> bool {
    matches!(kind.trim_start_matches("unsigned "), "bool" | "char" | "signed char" | "short" | "int" | "long")
        || kind == "long long"
}

#[test]
fn a_list_is_split_at_its_own_commas() {
    let parameters = of_parameters("_Z5scaleISt5arrayIPKfLm2EEEvT_Pfl").unwrap();
    assert_eq!(parameters[1..], ["float*", "long"]);
    assert_eq!(of_parameters("_Z4zeroIfJEEvPT_DpT0_").unwrap(), ["float*"]);
    assert_eq!(target_of_array(&parameters[0]), Some("float const"));
    assert_eq!(last_list("f<a>(g(x, y)::{lambda(int)#1}, b<c, d>)"), ["g(x, y)::{lambda(int)#1}", "b<c, d>"]);
    assert_eq!([last_list(""), last_list("float"), last_list("a)")], [[""; 0]; 3]);
}
