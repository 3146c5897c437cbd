use crate::{Error, Result, shader::wgsl};

/// WGSL that adds to [fixed-point gradients](crate::Precision::I32) from any number of invocations.
/// Put it in a shader that declares `array`:
///
/// ```
/// let shader = wgfuse::scatter_wgsl("grid")? + "
///     @group(0) @binding(0) var<storage, read_write> grid: array<atomic<i32>>;
///     @group(0) @binding(1) var<storage, read> loss_scale: f32;
///
///     @compute @workgroup_size(64)
///     fn main(@builtin(global_invocation_id) id: vec3u) {
///         scatter_grid(id.x % 8, 0.25 * loss_scale);
///     }";
/// # Ok::<(), wgfuse::Error>(())
/// ```
///
/// It defines `scatter_{array}(index: u32, value: f32)`, which rounds `value` to a whole number and adds
/// it. The order of the additions changes no sum, so a run repeats exactly. A value that is not finite, or
/// a sum that reaches ±2³¹ at any point, leaves `i32::MIN` there. The step is then skipped, and a dynamic
/// [`LossScale`](crate::LossScale) is lowered.
///
/// # Errors
/// [`Error::Setting`] unless `array` is a name of letters, digits and underscores.
pub fn scatter_wgsl(array: &str) -> Result<String> {
    let is_name = array.starts_with(|first: char| !first.is_numeric())
        && array.chars().all(|each| each.is_alphanumeric() || each == '_');
    if !is_name {
        return Err(Error::setting("array", format!("must be a name in WGSL, not {array:?}")));
    }
    Ok(wgsl!("step/scatter").replace("ARRAY", array))
}
