/// A CRC-32, as zlib computes it.
pub(crate) struct Checksum(crc32fast::Hasher);

impl Checksum {
    pub fn new(start: &[u8]) -> Self {
        let mut sum = Self(crc32fast::Hasher::new());
        sum.add(start);
        sum
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// Adds the bytes that `next` has had.
    #[cfg(not(target_family = "wasm"))]
    pub fn join(&mut self, next: &Self) {
        self.0.combine(&next.0);
    }

    pub fn finish(self) -> i64 {
        self.0.finalize().into()
    }
}
