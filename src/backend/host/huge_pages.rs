//! Asking Linux how many huge pages it gave.

use super::HostBuffer;

/// The bytes of these buffers that the kernel says are in huge pages.
pub(crate) fn huge_page_bytes<'a>(buffers: impl IntoIterator<Item = &'a HostBuffer>) -> u64 {
    let ours = buffers.into_iter().filter_map(|buffer| {
        let range = buffer.read().words().ok()?.as_ptr_range();
        Some(range.start.addr()..range.end.addr())
    });
    let ours: Vec<_> = ours.collect();
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap_or_default();

    let (mut total, mut shared) = (0, 0);
    for line in maps.lines() {
        let mut fields = line.split_whitespace();
        let name = fields.next().unwrap_or_default();
        let hex = |digits| usize::from_str_radix(digits, 16).ok();
        if let Some((Some(start), Some(end))) = name.split_once('-').map(|(a, b)| (hex(a), hex(b)))
        {
            shared = ours.iter().map(|r| r.end.min(end).saturating_sub(r.start.max(start))).sum();
        } else if name == "AnonHugePages:" {
            let kib: usize = fields.next().and_then(|kib| kib.parse().ok()).unwrap_or(0);
            total += (1024 * kib).min(shared) as u64;
        }
    }
    total
}
