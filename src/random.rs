//! Seeded random numbers. The whole state is one word, so a checkpoint can hold it.

/// The SplitMix64 generator.
#[derive(Clone, Debug)]
pub(crate) struct Random {
    pub(crate) state: u64,
}

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self { state: seed }
    }

    /// The generator for one of many independent uses of `seed`.
    #[cfg(feature = "pjrt")]
    pub(crate) fn stream(seed: u64, stream: u64) -> Self {
        Self::new(Self::new(Self::new(seed).next_u64() ^ stream).next_u64())
    }

    pub(crate) fn next_u64(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut mixed = self.state;
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Uniform in `0..bound`.
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.next_u64()) * bound as u128) >> 64) as usize
    }

    /// Uniform in `[0, 1)`.
    pub(crate) fn uniform(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Standard normal.
    pub(crate) fn normal(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.uniform()).ln()).sqrt();
        radius * (std::f64::consts::TAU * self.uniform()).cos()
    }

    /// Standard Gumbel.
    pub(crate) fn gumbel(&mut self) -> f64 {
        -(-self.uniform().max(f64::MIN_POSITIVE).ln()).ln()
    }

    /// `count` shares from the symmetric Dirichlet distribution.
    pub(crate) fn dirichlet(&mut self, alpha: f32, count: usize) -> Vec<f32> {
        let alpha = f64::from(alpha);
        // In logarithms, since with a small alpha every draw may round to zero.
        let draw = |_| self.gamma(alpha + 1.0).ln() + (1.0 - self.uniform()).ln() / alpha;
        let logs: Vec<_> = (0..count).map(draw).collect();
        let most = logs.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = logs.iter().map(|log| (log - most).exp()).sum();
        logs.iter().map(|log| ((log - most).exp() / total) as f32).collect()
    }

    /// Marsaglia and Tsang's method, for a shape of at least 1.
    fn gamma(&mut self, shape: f64) -> f64 {
        let scale = shape - 1.0 / 3.0;
        loop {
            let normal = self.normal();
            let cube = (1.0 + normal / (9.0 * scale).sqrt()).powi(3);
            let bound = || 0.5 * normal * normal + scale * (1.0 - cube + cube.ln());
            if cube > 0.0 && self.uniform().ln() < bound() {
                return scale * cube;
            }
        }
    }
}
