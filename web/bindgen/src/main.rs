//! `bindgen WASM OUT_DIR` writes the module, its glue and its types.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, wasm, out] = &Vec::from_iter(std::env::args_os())[..] else {
        return Err("usage: bindgen WASM OUT_DIR".into());
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.input_path(wasm).out_name("wgfuse").web(true)?.typescript(true);
    Ok(bindgen.omit_default_module_path(false).generate(out)?)
}
