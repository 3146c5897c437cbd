//! FXC's one call. The `windows` crate has it too, but cannot be linted on Linux.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr::null,
};

pub const DEBUG: u32 = 1 << 0;
pub const SKIP_OPTIMIZATION: u32 = 1 << 2;
const ENABLE_STRICTNESS: u32 = 1 << 11;

/// An `ID3DBlob`, which begins with its table of methods. None is ever released.
#[repr(C)]
struct Blob(&'static Methods);

#[repr(C)]
struct Methods {
    of_iunknown: [usize; 3],
    get_buffer_pointer: unsafe extern "system" fn(&Blob) -> *const c_char,
}

#[link(name = "d3dcompiler_47")]
unsafe extern "system" {
    fn D3DCompile(
        source: *const u8,
        len: usize,
        name: *const c_char,
        defines: *const c_void,
        include: *const c_void,
        entry_point: *const c_char,
        target: *const c_char,
        flags: u32,
        effect_flags: u32,
        code: &mut Option<&Blob>,
        messages: &mut Option<&Blob>,
    ) -> i32;
}

pub fn compile(source: &str, flags: u32) -> crate::Result<()> {
    let [name, entry, target] = [c"shader", c"main", c"cs_5_1"].map(CStr::as_ptr);
    let (at, len, flags) = (source.as_ptr(), source.len(), flags | ENABLE_STRICTNESS);
    let (mut code, mut text) = (None, None);
    // SAFETY: the pointers outlive the call, and those that are null are optional.
    let status = unsafe {
        D3DCompile(at, len, name, null(), null(), entry, target, flags, 0, &mut code, &mut text)
    };
    match text {
        _ if status >= 0 => Ok(()),
        // SAFETY: the blob of messages holds a C string.
        Some(blob) => Err(unsafe { CStr::from_ptr((blob.0.get_buffer_pointer)(blob)) }
            .to_string_lossy()
            .into()),
        None => Err(format!("error {status:#x}").into()),
    }
}
