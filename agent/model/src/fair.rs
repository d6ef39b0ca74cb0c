//! A map that is shared fairly: at its cap, whoever holds the most loses an entry.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    ops::{Bound, RangeBounds},
};

use super::Holder;

/// An ordered map that knows who holds each entry. With a serial number for a key it is a queue.
///
/// The cap is the caller's: it inserts, calls [`Self::evict_beyond`], and counts what that returns.
#[derive(Debug)]
pub struct FairMap<K, V> {
    entries: BTreeMap<K, (Holder, V)>,
    keys: BTreeMap<Holder, BTreeSet<K>>,
}

impl<K, V> Default for FairMap<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), keys: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, V> FairMap<K, V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.entries.contains_key(key)
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.entries.get(key).map(|(_, value)| value)
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.entries.get_mut(key).map(|(_, value)| value)
    }

    pub fn holder(&self, key: &K) -> Option<Holder> {
        self.entries.get(key).map(|(holder, _)| *holder)
    }

    pub fn first_key(&self) -> Option<K> {
        self.entries.keys().next().cloned()
    }

    pub fn last_key(&self) -> Option<K> {
        self.entries.keys().next_back().cloned()
    }

    pub fn holds_any(&self, holder: Holder) -> bool {
        self.keys.contains_key(&holder)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.range(..)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut V> {
        self.range_mut(..).map(|(_, value)| value)
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.entries.range(keys).map(|(key, (_, value))| (key, value))
    }

    pub fn range_mut(
        &mut self,
        keys: impl RangeBounds<K>,
    ) -> impl DoubleEndedIterator<Item = (&K, &mut V)> {
        self.entries.range_mut(keys).map(|(key, (_, value))| (key, value))
    }

    /// The first key of the holder that comes after `previous`, going round in a circle.
    pub fn next_in_turn(&self, previous: Holder) -> Option<&K> {
        let later = self.keys.range((Bound::Excluded(previous), Bound::Unbounded));
        let (_, keys) = later.chain(&self.keys).next()?;
        keys.first()
    }

    /// Replaces any entry with that key.
    pub fn insert(&mut self, holder: Holder, key: K, value: V) {
        if let Some((former, _)) = self.entries.insert(key.clone(), (holder, value)) {
            if former == holder {
                return;
            }
            release(&mut self.keys, former, &key);
        }
        self.keys.entry(holder).or_default().insert(key);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (holder, value) = self.entries.remove(key)?;
        release(&mut self.keys, holder, key);
        Some(value)
    }

    /// Removes and returns the entries in a range that `is_taken` picks, in order.
    pub fn extract(
        &mut self,
        keys: impl RangeBounds<K>,
        mut is_taken: impl FnMut(&K, &mut V) -> bool,
    ) -> Vec<(K, V)> {
        let mut taken = Vec::new();
        for (key, (holder, value)) in
            self.entries.extract_if(keys, |key, (_, value)| is_taken(key, value))
        {
            release(&mut self.keys, holder, &key);
            taken.push((key, value));
        }
        taken
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&K, &mut V) -> bool) {
        self.extract(.., |key, value| !is_kept(key, value));
    }

    /// If there are more entries than `cap`, removes the largest holder's last. Of several equally
    /// large holders, the one with the last key loses.
    pub fn evict_beyond(&mut self, cap: usize) -> Option<(K, V)> {
        if self.entries.len() <= cap {
            return None;
        }
        let largest = self.keys.values().max_by_key(|keys| (keys.len(), keys.last()))?;
        let key = largest.last()?.clone();
        let value = self.remove(&key)?;
        Some((key, value))
    }
}

fn release<K: Ord>(all: &mut BTreeMap<Holder, BTreeSet<K>>, holder: Holder, key: &K) {
    if let Some(keys) = all.get_mut(&holder) {
        keys.remove(key);
        if keys.is_empty() {
            all.remove(&holder);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn holders_take_turns() {
        let mut queue = FairMap::default();
        for (serial, holder) in [1, 1, 1, 2, 3].into_iter().enumerate() {
            queue.insert(Holder(holder), serial, ());
        }
        let mut previous = Holder::NODE;
        let mut served = Vec::new();
        while let Some(&serial) = queue.next_in_turn(previous) {
            previous = queue.holder(&serial).unwrap();
            queue.remove(&serial);
            served.push(serial);
        }
        assert_eq!(served, [0, 3, 4, 1, 2]);
    }

    proptest! {
        #[test]
        fn nobody_loses_an_entry_while_another_holds_more(
            inserts in prop::collection::vec((0..4u64, 0..40u8), 0..200),
        ) {
            let mut map = FairMap::default();
            for (holder, key) in inserts {
                map.insert(Holder(holder), key, holder);
                let held = |map: &FairMap<u8, u64>, holder| map.values().filter(|own| **own == holder).count();
                let most = (0..4).map(|holder| held(&map, holder)).max().unwrap();
                if let Some((_, loser)) = map.evict_beyond(10) {
                    prop_assert_eq!(held(&map, loser) + 1, most);
                }
                prop_assert!(map.len() <= 10);
                prop_assert_eq!(map.keys.values().map(BTreeSet::len).sum::<usize>(), map.len());
            }
        }
    }
}
