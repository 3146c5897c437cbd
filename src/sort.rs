//! A stable sort that is compiled once. The standard one adds some kilobytes to a page's download for
//! each place that calls it, so only those where speed matters do.

use std::cmp::Ordering;

/// The numbers below `len`, in the order of their keys.
pub(crate) fn order_by_key<K: Ord>(len: usize, key: impl Fn(usize) -> K) -> Vec<usize> {
    order_by(len, &|a, b| key(a).cmp(&key(b)))
}

pub(crate) fn sort_by_key<T: Clone, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    sort_by(items, |a, b| key(a).cmp(&key(b)));
}

pub(crate) fn sort_by<T: Clone>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let given = items.to_vec();
    let order = order_by(given.len(), &|a, b| compare(&given[a], &given[b]));
    items.iter_mut().zip(order).for_each(|(item, from)| item.clone_from(&given[from]));
}

fn order_by(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order = Vec::from_iter(0..len);
    order.sort_by(|&a, &b| compare(a, b));
    order
}
