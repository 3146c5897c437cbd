use serde_json::Value;

use crate::{Folder, assert_fails};

const CASE: &[u8] = include_bytes!("../../../tests/cases/adamw.safetensors");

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

/// The loader says which libraries it looks for, whether or not they are there.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn opengl_is_opened_only_by_name() {
    let folder = Folder::new();
    for api in [None, Some("gl")] {
        let mut command = folder.command("devices --backend auto");
        command.env("LD_DEBUG", "libs").env_remove("WGPU_BACKEND");
        let output = command.envs(api.map(|api| ("WGPU_BACKEND", api))).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("libEGL"), api.is_some());
    }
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
        "step --tensors 3 --len 50 --rule lion --state bf16",
        "step --tensors 3 --len 50 --rule rmsprop",
        "search --rows 2 --atoms 9 --width 4 --top 3",
        "train --rows 5 --atoms 9 --width 4 --top 3 --dead 2",
    ] {
        let result: Value =
            serde_json::from_str(&folder.stdout(&format!("bench {workload} --runs 2 --json")))
                .unwrap();
        assert!(
            result["backend"] == "cpu" && result["median_ms"].as_f64().unwrap() > 0.0,
            "{result}"
        );
        assert!(result.get("kernels").is_none());
        let profiled = folder.stdout(&format!("bench {workload} --runs 2 --json --profile"));
        let kernels = &serde_json::from_str::<Value>(&profiled).unwrap()["kernels"];
        assert!(kernels[0]["ms"].as_f64().unwrap() > 0.0 && kernels[0]["calls"] != 0, "{profiled}");
    }
    let text = folder.stdout("bench --profile step --tensors 1 --len 50 --runs 1");
    assert!(text.contains("\n  step ") && text.ends_with("100% in 1\n"), "{text}");
    folder.assert_fails("bench train --rows 1 --atoms 2 --width 1 --top 1 --dead 3", "3 of 2");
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
    if cfg!(not(feature = "cuda")) {
        assert_fails(
            folder.command("check").env("WGFUSE_BACKEND", "cuda"),
            "lacks the cuda feature",
        );
    }
    assert_fails(folder.command("check --backend wgpu").env("WGPU_BACKEND", "none"), "no adapter");
    assert_fails(
        folder.command("check --backend wgpu").env("WGPU_ADAPTER_NAME", "abacus"),
        "adapter",
    );
}

#[test]
fn a_machine_with_no_desktop_gets_no_complaint() {
    let output = Folder::new().command("devices").env_remove("XDG_RUNTIME_DIR").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !stderr.contains("XDG_RUNTIME_DIR"), "{stderr}");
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
    let best = if hardware { "wgpu" } else { "cpu" };
    assert_eq!(devices["backend"], if devices["cuda"].is_null() { best } else { "cuda" });
}

/// `scripts/test-cuda` runs this beside the emulator, which plays each kind of machine.
#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs the emulator: run scripts/test-cuda"]
fn cuda_faults_are_errors_that_auto_moves_on_from() {
    let folder = Folder::new();
    let on = |machine: &str, words: &str| {
        let mut command = folder.command(words);
        command.env("EMULATED_CUDA", machine);
        command
    };
    let chosen = |mut command: std::process::Command| {
        let listed: serde_json::Value =
            serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
        listed["backend"].as_str().unwrap().to_owned()
    };
    assert_eq!(chosen(on("working", "devices --json --backend auto")), "cuda");
    for (machine, cause) in [("old", "supports CUDA 11.4"), ("empty", "no card")] {
        crate::assert_fails(&mut on(machine, "check --backend cuda"), cause);
        assert_ne!(chosen(on(machine, "devices --json --backend auto")), "cuda");
    }
    let listed = |machine| {
        String::from_utf8(on(machine, "devices --backend auto").output().unwrap().stdout).unwrap()
    };
    for (machine, cause) in [("old", "the driver supports"), ("refusing", "the device failed")] {
        let listed = listed(machine);
        let chosen = listed.lines().last().unwrap();
        assert!(chosen.contains(&format!("passed over cuda: {cause}")), "{listed}");
    }
    assert!(!listed("empty").contains("passed over"));
    let large = "bench step --tensors 1 --len 1000000 --backend cuda";
    crate::assert_fails(&mut on("full", large), "out of memory");
    if !std::path::Path::new("/proc/driver/nvidia").exists() {
        crate::assert_fails(
            on("", "check --backend cuda").env_remove("LD_LIBRARY_PATH"),
            "no CUDA driver",
        );
    }
}

/// Each of the last three machines has tensor cores that are wrong in its own way.
#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs the emulator: run scripts/test-cuda"]
fn cuda_results_stay_right_on_faulty_tensor_cores_and_the_check_says_so() {
    let folder = Folder::new();
    let machines = [
        ("working", "40 of 40 rows certified"),
        ("turing", "no screen for it"),
        ("scrambled", "failed their known-answer test"),
        ("sloppy", "failed their known-answer test"),
        ("drifting", "broke the bound"),
    ];
    let running = machines.map(|(machine, _)| {
        let mut command = folder.command("check --backend cuda");
        command.env("EMULATED_CUDA", machine).stdout(std::process::Stdio::piped()).spawn().unwrap()
    });
    for ((machine, note), child) in machines.into_iter().zip(running) {
        let lines = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        let has = |name, note| lines.lines().any(|it| it.starts_with(name) && it.contains(note));
        assert!(has("ok   screen, many rows", note), "{machine}: {lines}");
        assert!(has("ok   screen, few rows", "3 of 3 rows certified"), "{machine}: {lines}");
        assert!(lines.contains("checks passed"), "{machine}: {lines}");
    }
}

/// lavapipe's memory is the process's own, so there a limit on that makes an allocation fail.
#[cfg(target_os = "linux")]
#[test]
fn a_refused_allocation_is_an_error() {
    let folder = Folder::new();
    let listed = folder.command("devices --json --backend wgpu").output().unwrap().stdout;
    let engine = serde_json::from_slice::<Value>(&listed).unwrap()["engine"].to_string();
    let is_lavapipe = engine.contains("llvmpipe") && engine.contains("Vulkan");
    for backend in ["cpu"].into_iter().chain(is_lavapipe.then_some("wgpu")) {
        let mut command = std::process::Command::new("sh");
        command
            .args(["-c", r#"ulimit -v 6000000 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_wgfuse")])
            .args(["bench", "step", "--tensors=1", "--len=2000000000", "--backend", backend])
            .envs([("WGFUSE_CACHE", ""), ("LP_NUM_THREADS", "1"), ("MALLOC_ARENA_MAX", "1")]);
        crate::assert_fails(&mut command, "out of memory");
    }
}

#[test]
fn tune_saves_its_choice_or_says_why_not() {
    let folder = Folder::new();
    folder.assert_fails("tune --backend cpu", "wgpu");
    if folder.command("devices --backend wgpu").output().unwrap().status.success() {
        let tuned: Value =
            serde_json::from_str(&folder.stdout("tune --json --cache kept")).unwrap();
        assert!(tuned["gflop_per_s"][tuned["chosen"].as_str().unwrap()].as_f64().unwrap() > 0.0);
        assert!(folder.path().join(tuned["saved_in"].as_str().unwrap()).is_file());
    } else {
        folder.assert_fails("tune", "no adapter");
    }
}
