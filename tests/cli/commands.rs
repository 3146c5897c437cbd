use serde_json::Value;

use crate::{Folder, assert_fails};

const CASE: &[u8] = include_bytes!("../cases/adamw.safetensors");

#[test]
fn check_passes_a_right_case_and_fails_a_wrong_one() {
    let folder = Folder::new();
    assert!(folder.write("right", CASE).stdout("check right").ends_with(")\n"));
    let data =
        safetensors::SafeTensors::deserialize(CASE).unwrap().tensor("want/bias").unwrap().data();
    let at = data.as_ptr().addr() - CASE.as_ptr().addr();
    let right = f32::from_le_bytes(data[..4].try_into().unwrap());
    for wrong in [right + 1e-4, f32::NAN] {
        folder.write("wrong", [&CASE[..at], &wrong.to_le_bytes(), &CASE[at + 4..]].concat());
        folder.assert_fails("check right wrong", "1 of 2 checks failed on cpu");
    }
    folder
        .write("other", crate::plain_npy("1,", &[1.0]))
        .assert_fails("check other", "is not a case");
}

#[test]
fn check_needs_no_files() {
    let lines = Folder::new().stdout("check --json");
    let checks: Vec<Value> =
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        checks.len() > 10
            && checks.iter().all(|check| check["passed"] == true && check["backend"] == "cpu")
    );
}

#[test]
fn bench_times_a_workload() {
    let folder = Folder::new();
    for workload in [
        "step --tensors 3 --len 50 --rule lamb --clip --state f32",
        "search --rows 2 --atoms 9 --width 4 --top 3",
    ] {
        let result: Value =
            serde_json::from_str(&folder.stdout(&format!("bench {workload} --runs 2 --json")))
                .unwrap();
        assert!(
            result["backend"] == "cpu" && result["median_ms"].as_f64().unwrap() > 0.0,
            "{result}"
        );
    }
    folder.assert_fails(
        "bench search --rows 1 --atoms 99999999999999 --width 99999999 --top 1",
        "out of memory",
    );
}

#[test]
fn a_named_back_end_that_is_missing_is_an_error() {
    let folder = Folder::new();
    let chosen =
        |words| serde_json::from_str::<Value>(&folder.stdout(words)).unwrap()["backend"].clone();
    assert_eq!(
        [chosen("devices --json"), chosen("devices --json --backend reference")],
        ["cpu", "reference"]
    );
    assert_fails(folder.command("check").env("WGFUSE_BACKEND", "cuda"), "no cuda back end");
    assert_fails(folder.command("check --backend wgpu").env("WGPU_BACKEND", "none"), "no adapter");
    assert_fails(
        folder.command("check --backend wgpu").env("WGPU_ADAPTER_NAME", "abacus"),
        "adapter",
    );
}

#[test]
fn auto_never_prefers_a_software_adapter() {
    let output = Folder::new()
        .command("devices --json --backend auto")
        .env_remove("WGPU_ADAPTER_NAME")
        .output();
    let devices: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let hardware =
        devices["adapters"].as_array().unwrap().iter().any(|adapter| adapter["kind"] != "software");
    assert_eq!(devices["backend"], if hardware { "wgpu" } else { "cpu" });
}
