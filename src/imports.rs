//! Checks that each folder of `src` imports only those that `lib.rs` declares before it.

use std::{collections::HashMap, fs, path::Path};

/// The first name of each path that follows `crate::`, inside braces too.
fn imported(source: &str) -> Vec<&str> {
    fn name(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let mut names = Vec::new();
    for rest in source.split("crate::").skip(1) {
        names.push(name(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => names.push(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

/// The code of a module and all within it, without comments.
fn code(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| code(&entry.unwrap().path())).collect(),
        Err(_) => {
            let text = fs::read_to_string(path.with_extension("rs")).unwrap();
            text.lines().map(|line| line.split("//").next().unwrap().to_owned() + "\n").collect()
        }
    }
}

#[test]
fn imports_point_one_way() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = code(&src.join("lib"));
    let declared = lib.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'));
    let modules = Vec::from_iter(declared.filter(|&module| module != "imports"));

    // A name that the crate exports belongs to the last module before it in the export.
    let (mut homes, mut home) = (HashMap::new(), 0);
    let exports = lib.split_once("pub use crate::").unwrap().1;
    for word in exports.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        home = modules.iter().position(|&module| module == word).unwrap_or(home);
        homes.insert(word, home);
    }
    homes.extend(modules.iter().copied().zip(0..));
    assert_eq!(modules[homes["Engine"]], "engine");

    for (place, module) in modules.iter().enumerate() {
        for name in imported(&code(&src.join(module))) {
            assert!(homes.get(name).is_none_or(|&home| home <= place), "{module} imports {name}");
        }
    }
}

#[test]
fn imports_are_found_inside_braces() {
    assert_eq!(imported("use crate::{A, b::{C, D}, e}; crate::f::G"), ["", "A", "b", "e", "f"]);
}
