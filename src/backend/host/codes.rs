//! The memory of the CPU screen's copy of a dictionary, which a file holds too.

use std::ops::Range;

use super::Pages;
use crate::{
    Result,
    backend::Placement,
    memory::grown,
    plan::search::{Format, tiles::PANEL},
};

/// Each atom as a scale times 13-bit codes, in two planes of bytes. Most searches read only the coarse
/// plane. A third plane has the scales, and bounds on the errors.
pub(crate) struct Codes {
    /// Growing adds a block, so that nothing is moved.
    pub blocks: Vec<Block>,
    /// What was taken out of each atom first. For distances it is a point, which was subtracted.
    /// Otherwise it is an axis, along which the atom is kept in f32; or it is empty.
    pub centre: Vec<f32>,
    /// The atoms that have been written since that was chosen.
    pub written: usize,
    /// No atom's codes are longer than this, so a row knows how long its own may be.
    pub longest: f64,
}

pub(crate) struct Block {
    pub panels: Range<usize>,
    /// The coarse codes, the remainders, and the bounds.
    pub planes: [Pages; 3],
}

impl Codes {
    /// The words of a panel in each plane.
    pub fn panel_words(width: usize, has_centre: bool) -> [usize; 3] {
        let quads = width.div_ceil(4);
        [quads, quads, 4 + usize::from(has_centre)].map(|lines| lines * PANEL)
    }

    pub fn own_panel_words(&self, format: Format) -> [usize; 3] {
        Self::panel_words(format.width, !self.centre.is_empty())
    }

    pub fn empty() -> Self {
        Self { blocks: Vec::new(), centre: Vec::new(), written: 0, longest: 1.0 }
    }

    /// Makes room for so many atoms in all.
    pub fn reserve(&mut self, format: Format, atoms: usize) -> Result<()> {
        let (held, words) =
            (self.blocks.last().map_or(0, |last| last.panels.end), self.own_panel_words(format));
        let panels = held..grown(held, atoms.div_ceil(PANEL), words[0]);
        if !panels.is_empty() {
            let [coarse, remainders, bounds] =
                words.map(|words| Pages::allocate(panels.len() * words, Placement::streamed()));
            self.blocks.push(Block { panels, planes: [coarse?, remainders?, bounds?] });
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        let planes = self.blocks.iter().flat_map(|block| &block.planes);
        planes.map(|plane| size_of_val(plane.words()) as u64).sum()
    }
}

impl Block {
    /// Those of some atoms that it holds.
    pub fn share_of(&self, atoms: &Range<usize>) -> Range<usize> {
        atoms.start.max(self.panels.start * PANEL)..atoms.end.min(self.panels.end * PANEL)
    }
}
