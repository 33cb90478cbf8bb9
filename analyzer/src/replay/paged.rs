//! A map from the dense numbers of runners and families, in which the first few thousand need no hash.

use rustc_hash::FxHashMap;

/// A thread or stream may see few of a process's kernels, so room is taken a page at a time.
const PAGE: usize = 8;
/// Bounds what one high number costs each of many threads.
const PAGED_NUMBERS: usize = 4096;

pub(super) struct Paged<V> {
    pages: Vec<Option<Box<[Option<V>; PAGE]>>>,
    rest: FxHashMap<usize, V>,
}

impl<V> Default for Paged<V> {
    fn default() -> Self {
        Self { pages: Vec::new(), rest: FxHashMap::default() }
    }
}

impl<V> Paged<V> {
    pub fn get(&self, number: usize) -> Option<&V> {
        match self.pages.get(number / PAGE) {
            Some(page) => page.as_ref()?[number % PAGE].as_ref(),
            None => self.rest.get(&number),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, number: usize) -> Option<&mut V> {
        match self.pages.get_mut(number / PAGE) {
            Some(page) => page.as_mut()?[number % PAGE].as_mut(),
            None => self.rest.get_mut(&number),
        }
    }

    #[inline(never)]
    pub fn insert(&mut self, number: usize, value: V) -> &mut V {
        if number >= PAGED_NUMBERS {
            self.rest.entry(number).insert_entry(value).into_mut()
        } else {
            self.pages.resize_with(self.pages.len().max(number / PAGE + 1), || None);
            self.pages[number / PAGE].get_or_insert_default()[number % PAGE].insert(value)
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.pages.iter().flatten().flat_map(|page| page.iter().flatten()).chain(self.rest.values())
    }
}

#[test]
fn numbers_on_both_sides_of_the_limit_are_kept_apart() {
    let numbers = [PAGED_NUMBERS, 0, PAGED_NUMBERS - 1, PAGE, usize::MAX];
    let mut map = Paged::default();
    for number in numbers {
        map.insert(number, number);
    }
    for number in numbers {
        assert_eq!([map.get(number).copied(), map.get_mut(number).copied()], [Some(number); 2]);
    }
    assert_eq!([1, 2 * PAGE, PAGED_NUMBERS + 1].map(|number| map.get(number)), [None; 3]);
    assert_eq!((map.values().count(), map.pages.len()), (numbers.len(), PAGED_NUMBERS / PAGE));
}
