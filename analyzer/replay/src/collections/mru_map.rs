//! A map that tries its latest key first. Call after call names the same process, thread, context and stream.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use std::cell::Cell;
use std::hash::Hash;

pub(crate) struct MruMap<K, V> {
    map: IndexMap<K, V, FxBuildHasher>,
    latest: Cell<usize>,
}

impl<K, V> Default for MruMap<K, V> {
    fn default() -> Self {
        Self { map: IndexMap::default(), latest: Cell::new(0) }
    }
}

impl<K: Copy + Eq + Hash, V> MruMap<K, V> {
    #[inline(always)]
    fn index_of(&self, key: K) -> Option<usize> {
        match self.map.get_index(self.latest.get()) {
            Some((latest, _)) if *latest == key => Some(self.latest.get()),
            _ => self.search(key),
        }
    }

    #[inline(never)]
    fn search(&self, key: K) -> Option<usize> {
        self.map.get_index_of(&key).inspect(|&index| self.latest.set(index))
    }

    #[inline(always)]
    pub fn get(&self, key: K) -> Option<&V> {
        self.index_of(key).map(|index| &self.map[index])
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.index_of(key).map(|index| &mut self.map[index])
    }

    #[inline(always)]
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let index = self.index_of(key).unwrap_or_else(|| self.add(key, make));
        &mut self.map[index]
    }

    #[inline(always)]
    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.get_or_insert_with(key, V::default)
    }

    #[cold]
    #[inline(never)]
    fn add(&mut self, key: K, make: impl FnOnce() -> V) -> usize {
        self.map.insert_full(key, make()).0
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.map.insert(key, value);
    }

    pub fn len(&self) -> usize {
        self.map.len()
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        self.map.swap_remove(&key)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&V) -> bool) {
        self.map.retain(|_, value| keep(value));
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.map.values()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.map.values_mut()
    }

    pub fn sorted(&self) -> Vec<(K, &V)>
    where
        K: Ord,
    {
        let mut entries: Vec<_> = self.map.iter().map(|(&key, value)| (key, value)).collect();
        entries.sort_unstable_by_key(|&(key, _)| key);
        entries
    }
}
