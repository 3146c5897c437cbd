/// Seeded test data that is the same on every platform. The generator is SplitMix64.
#[derive(Clone, Debug)]
pub struct Random(u64);

impl Random {
    /// A generator whose output `seed` fixes.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// `len` bell-shaped values of mean 0 and variance 1, each a sum of four uniform ones.
    pub fn normal(&mut self, len: usize) -> Vec<f32> {
        const DEVIATION: f32 = 37_837.227;
        let sum = |bits: u64| (0..4).map(|i| i32::from((bits >> (16 * i)) as i16)).sum::<i32>();
        (0..len).map(|_| (sum(self.next()) + 2) as f32 / DEVIATION).collect()
    }

    /// `len` whole numbers from `-max` to `max`, whose products every device sums exactly.
    pub fn integers(&mut self, len: usize, max: u8) -> Vec<f32> {
        let choices = 2 * u64::from(max) + 1;
        (0..len).map(|_| (self.next() % choices) as f32 - f32::from(max)).collect()
    }
}
