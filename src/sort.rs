//! Stable sorting by key, with one copy of the algorithm.
//!
//! The standard sorts are compiled again for each caller, and each copy adds over a kilobyte to the
//! browser's download. These pay an indirect call for each comparison instead, so kernels do not
//! use them.

use std::cmp::Ordering;

/// The indices below `len`, in the order of their keys.
pub(crate) fn order_by<K: Ord>(len: usize, key: impl Fn(usize) -> K) -> Vec<usize> {
    #[inline(never)]
    fn order(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
        let mut order = Vec::from_iter(0..len);
        order.sort_by(|&a, &b| compare(a, b));
        order
    }
    order(len, &|a, b| key(a).cmp(&key(b)))
}

/// A copy of the items, in the order of their keys.
pub(crate) fn sorted_by<T: Clone, K: Ord>(items: &[T], key: impl Fn(&T) -> K) -> Vec<T> {
    let order = order_by(items.len(), |index| key(&items[index]));
    order.into_iter().map(|index| items[index].clone()).collect()
}
