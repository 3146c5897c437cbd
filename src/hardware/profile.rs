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
/// same bound of the reference, but a driver may round them differently. The sizes of their
/// tiles may change from one version to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProductKernel {
    /// Tiles of 64 rows by 128 atoms, in workgroup memory. The default for [`Profile::Hardware`].
    Tiles64,
    /// Tiles of 128 by 128, which read less memory and need twice the registers.
    Tiles128,
    /// Each thread holds 16 rows by 4 atoms, and shares nothing. The default for
    /// [`Profile::Software`].
    Registers,
}

impl ProductKernel {
    /// Every variant.
    pub const ALL: &[Self] = &[Self::Tiles64, Self::Tiles128, Self::Registers];

    pub(crate) fn default_for(profile: Profile) -> Self {
        match profile {
            Profile::Hardware => Self::Tiles64,
            Profile::Software => Self::Registers,
        }
    }
}

impl std::fmt::Display for ProductKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Tiles64 => "tiles64",
            Self::Tiles128 => "tiles128",
            Self::Registers => "registers",
        })
    }
}
