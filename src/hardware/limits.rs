use crate::{Error, Result};

/// What a back end can address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// Words in one binding, and so in one of our buffers. A multiple of 4.
    pub binding: usize,
    /// Words that a binding's offset is a multiple of. A power of two, at least 4.
    pub alignment: usize,
    /// Workgroups along one axis of a dispatch.
    pub workgroups: usize,
}

impl Limits {
    /// Keeps byte offsets within 31 bits, which is all that some drivers handle.
    const MAX_BINDING: u64 = (1 << 29) - 64;
    const MIN_BINDING: usize = 4096;

    pub const HOST: Self =
        Self { binding: Self::MAX_BINDING as usize, alignment: 4, workgroups: usize::MAX };

    pub fn new(binding_bytes: u64, alignment_bytes: u32, workgroups: u32) -> Result<Self> {
        let limits = Self {
            binding: (binding_bytes / 4).min(Self::MAX_BINDING) as usize / 4 * 4,
            alignment: (alignment_bytes.clamp(16, 256) as usize).next_power_of_two() / 4,
            workgroups: workgroups as usize,
        };
        if limits.binding < Self::MIN_BINDING || workgroups == 0 || alignment_bytes > 256 {
            let problem = "must allow compute shaders, bindings of 16 KiB and offsets of 256 bytes";
            return Err(Error::setting("limits", problem));
        }
        Ok(limits)
    }

    /// Words that one binding can reach from an offset of any alignment.
    pub fn reach(&self) -> usize {
        self.binding - self.alignment
    }

    /// Rows of this width that one binding can reach: at least one, or an error.
    pub fn rows_per_binding(&self, width: usize) -> Result<usize> {
        match self.reach() / width {
            0 => Err(Error::limit(format!("a row of width {width} does not fit a binding"))),
            rows => Ok(rows),
        }
    }

    /// Folds a line of workgroups into a grid that holds at least as many.
    pub fn grid(&self, workgroups: usize) -> Result<[u32; 3]> {
        // Dividing evenly, rather than filling each axis, leaves few workgroups idle.
        let z = workgroups.div_ceil(self.workgroups.saturating_pow(2)).max(1);
        let y = workgroups.div_ceil(z).div_ceil(self.workgroups).max(1);
        if z > self.workgroups {
            return Err(Error::limit(format!("{workgroups} workgroups do not fit one dispatch")));
        }
        Ok([workgroups.div_ceil(y * z), y, z].map(|len| len as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_covers_its_workgroups_within_the_limit() {
        let limits = Limits { workgroups: 7, ..Limits::HOST };
        for workgroups in 0..=343 {
            let grid = limits.grid(workgroups).unwrap();
            assert!(grid.iter().all(|&len| len <= 7), "{grid:?}");
            assert!(grid.iter().product::<u32>() as usize >= workgroups, "{grid:?}");
        }
        assert!(matches!(limits.grid(344), Err(Error::Limit(_))));
    }
}
