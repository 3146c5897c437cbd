//! The memory of the CPU screen's copy of a dictionary, which a file holds too.

use std::ops::Range;

use super::Pages;
use crate::{
    Result,
    backend::Placement,
    memory::grown,
    plan::search::{Format, Metric, tiles::PANEL},
};

/// Each atom as a scale times 13-bit codes, in two planes of bytes. Many rows are bound by
/// arithmetic and use both, for the fewest candidates; a few are bound by memory and read only the
/// coarse plane. A third plane has the scales, and bounds on the errors.
pub(crate) struct Codes {
    /// Growing adds a block, so that nothing is moved.
    pub blocks: Vec<Block>,
    /// For distances, what was subtracted from each atom first. Otherwise it is empty.
    pub centre: Vec<f32>,
    /// The atoms that have been written since that was chosen.
    pub written: usize,
    /// No atom's codes are longer than this, so a row knows how long its own may be.
    pub longest: f64,
    /// Of the values that it was made from.
    pub version: u64,
}

pub(crate) struct Block {
    pub panels: Range<usize>,
    /// The coarse codes, the remainders, and the bounds.
    pub planes: [Pages; 3],
}

impl Codes {
    /// The words of a panel in each plane.
    pub fn panel_words(format: Format) -> [usize; 3] {
        let (quads, bounds) =
            (format.width.div_ceil(4), 4 + usize::from(format.metric == Metric::Distance));
        [quads, quads, bounds].map(|lines| lines * PANEL)
    }

    pub fn new(blocks: Vec<Block>, centre: Vec<f32>, longest: f64) -> Self {
        Self { blocks, centre, written: 0, longest, version: 0 }
    }

    /// Makes room for so many atoms in all.
    pub fn reserve(&mut self, format: Format, atoms: usize) -> Result<()> {
        let (held, words) =
            (self.blocks.last().map_or(0, |last| last.panels.end), Self::panel_words(format));
        let panels = held..grown(held, atoms.div_ceil(PANEL), words[0]);
        if !panels.is_empty() {
            let [coarse, remainders, bounds] =
                words.map(|words| Pages::allocate(panels.len() * words, Placement::default()));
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
