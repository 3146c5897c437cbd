//! `bindgen WASM OUT_DIR NAME` writes the module, its glue and its types.

/// The functions that make a panic's message. Nothing in a page would show that, so they just trap.
const PANICS: [&str; 10] = [
    "core::panicking::",
    "core::cell::panic_",
    "core::option::expect_failed",
    "core::option::unwrap_failed",
    "core::result::unwrap_failed",
    "core::slice::index::slice_index_fail",
    "core::slice::copy_from_slice_impl::len_mismatch_fail",
    "core::str::slice_error_fail",
    "alloc::raw_vec::capacity_overflow",
    "alloc::raw_vec::handle_error",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, wasm, out, name] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: bindgen WASM OUT_DIR NAME".into());
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.input_path(wasm).out_name(name).web(true)?.typescript(true);
    let mut output = bindgen.omit_default_module_path(true).generate_output()?;
    for function in output.wasm_mut().funcs.iter_mut() {
        // A crate's name may be followed by its hash, in brackets.
        let name = function.name.as_deref().unwrap_or_default();
        let name = String::from_iter(name.split(['[', ']']).step_by(2));
        if PANICS.iter().any(|start| name.starts_with(start)) {
            let mut body = function.kind.unwrap_local_mut().builder_mut().func_body();
            body.instrs_mut().clear();
            body.unreachable();
        }
    }
    Ok(output.emit(out)?)
}
