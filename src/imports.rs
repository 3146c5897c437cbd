//! Checks that each folder of `src` imports only those that `lib.rs` declares before it, and that
//! no two files of a folder import each other.

use std::{collections::HashMap, fs, path::Path};

/// The first name of each path that follows `root`, inside braces too.
fn imported<'a>(source: &'a str, root: &str) -> Vec<&'a str> {
    fn name(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let mut names = Vec::new();
    for rest in source.split(root).skip(1) {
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
        _ if path.extension().is_some_and(|ending| ending != "rs") => String::new(),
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
        for name in imported(&code(&src.join(module)), "crate::") {
            assert!(homes.get(name).is_none_or(|&home| home <= place), "{module} imports {name}");
        }
    }
}

/// The files within `folder` that import each other. A `mod.rs` holds what they share.
fn cycles(folder: &Path) -> Vec<String> {
    let (mut found, mut files) = (Vec::new(), Vec::new());
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if path.is_dir() {
            found.extend(cycles(&path));
        } else if !["mod", "lib", "main"].contains(&&*name) {
            let code = code(&path);
            files.push((name, code.split("mod tests {").next().unwrap().to_owned()));
        }
    }
    let imports = |(_, code): &(String, String), (other, theirs): &(String, String)| {
        let defines = |name: &str| {
            let heads = ["struct", "enum", "trait"].map(|kind| format!("{kind} {name}"));
            let mut rests = heads.iter().flat_map(|head| theirs.split(head).skip(1));
            !name.is_empty() && rests.any(|rest| rest.starts_with([' ', '(', '<', ':']))
        };
        let mut names = imported(code, "super::").into_iter().chain(imported(code, "crate::"));
        names.any(defines) || imported(code, "super::").contains(&other.as_str())
    };
    for (a, b) in files.iter().flat_map(|a| files.iter().map(move |b| (a, b))) {
        if a.0 < b.0 && imports(a, b) && imports(b, a) {
            found.push(format!("{} and {} in {folder:?}", a.0, b.0));
        }
    }
    found
}

#[test]
fn no_two_files_import_each_other() {
    let found = cycles(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn imports_are_found_inside_braces() {
    let source = "use crate::{A, b::{C, D}, e}; crate::f::G";
    assert_eq!(imported(source, "crate::"), ["", "A", "b", "e", "f"]);
}
