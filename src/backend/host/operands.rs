//! Locks two views to read and one to write, which may be in the same buffers.

use crate::{Result, backend::View};

/// Runs `work` on the views' numbers. The last shares no word with the others.
pub(crate) fn with_operands<T>(
    [a, b, out]: &[View; 3],
    work: impl FnOnce([&[f32]; 2], &mut [f32]) -> T,
) -> Result<T> {
    let (target, mut buffers) =
        (out.buffer.host(), Vec::from([a, b, out].map(|it| it.buffer.host())));
    buffers.sort_unstable_by_key(|buffer| buffer.address());
    buffers.dedup();
    let (mut reading, mut writing) = (Vec::new(), None);
    for buffer in buffers {
        match buffer == target {
            true => writing = Some(buffer.write()),
            false => reading.push((buffer, buffer.read())),
        }
    }
    let mut writing = writing.expect("it is among them");
    let (before, rest) = writing.words_mut()?.split_at_mut(out.offset);
    let (written, after) = rest.split_at_mut(out.len);
    let read = |view: &View| {
        let words = match reading.iter().find(|(buffer, _)| *buffer == view.buffer.host()) {
            Some((_, memory)) => &memory.words()?[view.range()],
            None if view.offset < out.offset => &before[view.range()],
            None => &after[view.offset - out.range().end..][..view.len],
        };
        Result::<_>::Ok(bytemuck::cast_slice(words))
    };
    Ok(work([read(a)?, read(b)?], bytemuck::cast_slice_mut(written)))
}
