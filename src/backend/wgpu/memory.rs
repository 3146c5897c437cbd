//! How a kernel reaches a chunk's arrays.

use std::{fmt::Write, ops::Range};

use crate::{
    numbers::{Packing, Precision},
    plan::step::{Packings, Slots, slot},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Memory {
    pub vector: bool,
    /// Whether the table says which rows are active.
    pub sparse: bool,
    /// Which of its memory bindings each array is in, numbered in order of first use.
    pub bindings: Slots<u8>,
    /// F32 for each array that is not bound.
    pub packings: Packings,
}

impl Memory {
    /// Aligned f32 arrays with a binding each, as wgfuse's own are.
    pub fn apart(slots: Range<usize>) -> Self {
        let bindings = std::array::from_fn(|s| slots.contains(&s).then(|| (s - slots.start) as u8));
        Self { vector: true, sparse: false, bindings, packings: Packings::default() }
    }

    pub fn dense_and_sparse(self) -> [Self; 2] {
        [Self { sparse: false, ..self }, Self { sparse: true, ..self }]
    }

    pub fn count(self) -> usize {
        self.bindings.iter().flatten().max().map_or(0, |&last| usize::from(last) + 1)
    }

    /// How the moments are stored.
    pub fn state(self) -> Precision {
        self.packings[slot::MOMENTS.start].precision()
    }

    /// WGSL cannot pass a binding to a function, so these choose one. An
    /// f32 array is reached by the cell, and a packed one by the word.
    pub fn accessors(self, first_binding: usize) -> String {
        let bound = self.bindings.iter().zip(self.packings).enumerate();
        let bound =
            bound.filter_map(|(slot, (binding, packing))| Some((slot, (*binding)?, packing)));
        let slots: u32 = bound.clone().map(|(slot, ..)| 1 << slot).sum();
        let signed = bound.clone().filter(|&(.., packing)| packing == Packing::SignedBytes);
        let signed: u32 = signed.map(|(slot, ..)| 1 << slot).sum();
        let [weights, gradient, copy, begun] =
            [slot::WEIGHTS, slot::GRADIENT, slot::COPY, slot::BEGUN]
                .map(|slot| self.packings[slot] as u32);
        let mut source = format!(
            "const BOUND_SLOTS = {slots}u;\nconst SIGNED_SLOTS = {signed}u;\n\
             const WEIGHTS_PACKING = {weights}u;\nconst GRADIENT_PACKING = {gradient}u;\n\
             const COPY_PACKING = {copy}u;\nconst BEGUN_PACKING = {begun}u;\n"
        );

        for index in 0..self.count() as u8 {
            let packed =
                bound.clone().any(|(_, binding, packing)| binding == index && packing.is_packed());
            let (place, unit) =
                (first_binding + usize::from(index), if packed { "u32" } else { "Cell" });
            let variable = format!("var<storage, read_write> memory_{index}: array<{unit}>");
            _ = writeln!(source, "@group(0) @binding({place}) {variable};");
        }
        for (name, unit, packed) in [("cell", "Cell", false), ("word", "u32", true)] {
            let (mut reads, mut writes) = (String::new(), String::new());
            for (slot, binding, _) in bound.clone().filter(|(.., p)| p.is_packed() == packed) {
                _ = writeln!(reads, "    if slot == {slot} {{ return memory_{binding}[at]; }}");
                _ = writeln!(writes, "    if slot == {slot} {{ memory_{binding}[at] = bits; }}");
            }
            // With no argument, an alias's zero would define a function twice in naga's HLSL.
            _ = writeln!(
                source,
                "fn read_{name}(slot: u32, at: u32) -> {unit} {{\n{reads}    return {unit}(0u);\n}}\n\
                 fn write_{name}(slot: u32, at: u32, bits: {unit}) {{\n{writes}}}"
            );
        }
        source
    }
}
