//! Which of the shaders' variants suit a device.

/// The kind of device that kernels and routing are tuned for. Results are right under either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Profile {
    /// A real GPU: tiles go through workgroup memory, and loads are coalesced.
    Hardware,
    /// A GPU emulated on the CPU, such as lavapipe: tiles stay in registers.
    Software,
}

/// A variant of the shader that scores many rows at once.
///
/// [`Engine::tune_async`](crate::Engine::tune_async) finds a device's fastest. All are within the
/// same bound of the reference, but a driver may round them differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProductKernel {
    /// Tiles of 64 rows by 128 atoms, in workgroup memory. The default for [`Profile::Hardware`].
    Tiles64,
    /// Tiles of 128 by 128, which read less memory and need twice the registers.
    Tiles128,
    /// No workgroup memory: each thread holds 16 rows by 4 atoms.
    Registers16,
    /// Each thread holds 32 rows by 4 atoms. The default for [`Profile::Software`].
    Registers32,
}

impl ProductKernel {
    /// Every variant.
    pub const ALL: &[Self] = &[Self::Tiles64, Self::Tiles128, Self::Registers16, Self::Registers32];

    pub(crate) fn default_for(profile: Profile) -> Self {
        match profile {
            Profile::Hardware => Self::Tiles64,
            Profile::Software => Self::Registers32,
        }
    }

    pub(crate) fn uses_workgroup_memory(self) -> bool {
        matches!(self, Self::Tiles64 | Self::Tiles128)
    }

    /// The rows that a workgroup scores.
    pub(crate) fn rows(self) -> usize {
        match self {
            Self::Tiles64 => 64,
            Self::Tiles128 => 128,
            Self::Registers16 => 16,
            Self::Registers32 => 32,
        }
    }
}

impl std::fmt::Display for ProductKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let family = if self.uses_workgroup_memory() { "tiles" } else { "registers" };
        f.pad(&format!("{family}{}", self.rows()))
    }
}
