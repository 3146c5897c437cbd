/// A CRC-32, as zlib computes it.
pub(crate) struct Checksum(
    #[cfg(not(target_family = "wasm"))] crc32fast::Hasher,
    // That one's tables would be 16 kB of a page's download.
    #[cfg(target_family = "wasm")] crc::Digest<'static, u32>,
);

impl Checksum {
    pub fn new(start: &[u8]) -> Self {
        #[cfg(not(target_family = "wasm"))]
        let mut crc = crc32fast::Hasher::new();
        #[cfg(target_family = "wasm")]
        let mut crc = const { &crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC) }.digest();
        crc.update(start);
        Self(crc)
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
