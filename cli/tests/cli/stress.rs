//! Signals, failing saves, changing inputs and sizes that cannot fit.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::process::ExitStatusExt,
    process::{Child, Command, ExitStatus, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use wgfuse::{CheckpointFile, Engine, Trainer};

use crate::{
    Folder, assert_fails, plain_npy,
    train::{SMALL, with_data},
};

/// A command that is running, with its standard error in the folder's `log`.
struct Running<'a>(&'a Folder, Child);

impl Folder {
    /// The command with these words, after some commands of the shell's.
    pub fn after(&self, prelude: &str, words: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{prelude}; exec \"$0\" {words} --backend cpu")]);
        command.arg(env!("CARGO_BIN_EXE_wgfuse")).current_dir(self.path());
        command
    }

    fn start(&self, prelude: &str, words: &str) -> Running<'_> {
        let log = File::create(self.path().join("log")).unwrap();
        Running(self, self.after(prelude, words).stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }

    /// An endless run in `run`, once it has saved.
    fn training(&self, prelude: &str, options: &str) -> Running<'_> {
        let words = format!("train {SMALL} --steps 1000000000 --out run {options}");
        let mut running = self.start(prelude, &words);
        running.until(|| self.path().join("run/cfg.json").exists());
        running
    }

    fn log(&self) -> String {
        String::from_utf8(self.read("log")).unwrap()
    }

    fn saved_steps(&self) -> u64 {
        let saved = CheckpointFile::open(self.path().join("run/checkpoint.safetensors")).unwrap();
        Trainer::from_file(&Engine::cpu(), &saved).unwrap().metrics().wait().unwrap().report.applied
    }
}

fn poll(mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed().as_secs() < 300, "it hangs");
        sleep(Duration::from_millis(5));
    }
}

impl Running<'_> {
    fn until(&mut self, holds: impl Fn() -> bool) {
        poll(|| {
            assert!(self.1.try_wait().unwrap().is_none(), "{}", self.0.log());
            holds()
        });
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.1.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    fn end(mut self) -> ExitStatus {
        poll(|| self.1.try_wait().unwrap().is_some());
        self.1.wait().unwrap()
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        _ = self.1.kill();
        _ = self.1.wait();
    }
}

/// A hangup stays ignored in all that `nohup` starts, these tests too.
fn can_hang_up() -> bool {
    !Command::new("sh").args(["-c", "kill -HUP $$"]).status().unwrap().success()
}

#[test]
fn a_signal_does_not_save_a_diverged_model_over_a_good_one() {
    let folder = crate::diverging::trained();
    let good = folder.read("run/sae.safetensors");
    // Its weights stay far off, but never hopelessly so.
    let words = "train data.npy --rule lion --lr 2 --steps 1000000000 --out run --overwrite";
    let mut running = folder.start(":", words);
    running.until(|| folder.log().contains("not saved"));
    running.signal("INT");
    assert_eq!(running.end().code(), Some(1));
    assert!(folder.log().ends_with("is kept: lower --lr\n"), "{}", folder.log());
    assert!(folder.read("run/sae.safetensors") == good);
}

#[test]
fn a_signal_saves_a_run_that_resumes_bit_for_bit() {
    for signal in ["INT", "TERM"].into_iter().chain(can_hang_up().then_some("HUP")) {
        let (folder, _) = with_data();
        let running = folder.training(":", "");
        folder.assert_fails("train data.npy --out run --resume", "another run");
        running.signal(signal);
        assert_eq!(running.end().code(), Some(130), "{signal}");
        assert!(folder.log().contains("saved; go on"));

        let steps = folder.saved_steps() + 5;
        folder.train(&format!("data.npy --steps {steps} --out run --resume"));
        folder.train(&format!("{SMALL} --steps {steps} --out whole"));
        let [cut, whole] = ["run", "whole"].map(|run| format!("{run}/checkpoint.safetensors"));
        assert!(folder.read(&cut) == folder.read(&whole));
    }
}

#[test]
fn an_ignored_hangup_stays_ignored() {
    let (folder, _) = with_data();
    let mut running = folder.training("trap '' HUP", "--save-every 0");
    running.signal("HUP");
    let steps = folder.saved_steps();
    running.until(|| folder.saved_steps() > steps + 5);
}

#[test]
fn signals_end_a_process_that_is_stuck() {
    let hangup = can_hang_up().then_some(("HUP", 1));
    for (name, number) in [("INT", 2), ("TERM", 15)].into_iter().chain(hangup) {
        let folder = Folder::new();
        let mut running = folder.start("mkfifo pipe", "train pipe --out run");
        running.until(|| folder.path().join("run/.wgfuse.lock").exists());
        poll(|| {
            running.signal(name);
            running.1.try_wait().unwrap().is_some()
        });
        assert_eq!(running.end().signal(), Some(number));
    }
}

#[test]
fn only_the_first_and_last_saves_must_work() {
    let (folder, _) = with_data();
    let (model, mut running) =
        (folder.path().join("run/cfg.json"), folder.training(":", "--save-every 0"));
    // A folder in its place cannot be replaced. The run may put the file back before that is made.
    let block = || poll(|| fs::remove_file(&model).and_then(|()| fs::create_dir(&model)).is_ok());
    block();
    running.until(|| folder.log().contains("warning: not saved"));
    fs::remove_dir(&model).unwrap();
    running.until(|| model.is_file());

    block();
    running.signal("TERM");
    assert_eq!(running.end().code(), Some(1));
    folder.assert_fails("train data.npy --out run --overwrite --steps 1000000000", "cfg.json");
}

#[test]
fn the_next_run_removes_what_a_killed_save_left() {
    let (folder, _) = with_data();
    let hidden = || {
        let names =
            fs::read_dir(folder.path().join("run")).unwrap().map(|f| f.unwrap().file_name());
        names.filter(|name| name.as_encoded_bytes().starts_with(b".wgfuse-")).count()
    };
    poll(|| {
        let mut running = folder.training(":", "--save-every 0 --overwrite");
        running.until(|| hidden() > 0);
        drop(running);
        hidden() > 0
    });
    folder.train(&format!("{SMALL} --steps 1 --out run --overwrite"));
    assert_eq!(hidden(), 0);
}

#[test]
fn an_input_that_changes_is_named_and_the_checkpoint_stays() {
    for change in [": >data.npy", "cat other.npy 1<>data.npy", "mv other.npy data.npy"] {
        let (folder, mut data) = with_data();
        data.reverse();
        folder.write("other.npy", plain_npy("300, 6", &data));
        let input = File::options().write(true).open(folder.path().join("data.npy")).unwrap();
        input.set_modified(std::time::UNIX_EPOCH).unwrap();

        let running = folder.training(":", "");
        let mut shell = Command::new("sh");
        assert!(shell.args(["-c", change]).current_dir(folder.path()).status().unwrap().success());
        assert_eq!(running.end().code(), Some(1), "{change}");
        assert!(folder.log().ends_with("error: \"data.npy\": it was changed while it was open\n"));
        assert_eq!(folder.saved_steps(), 1);
    }
}

#[test]
fn a_shard_that_changes_is_an_error_though_it_is_not_kept_open() {
    for change in [": >57.npy", "cp 3.npy ../x && touch -r 57.npy ../x && mv ../x 57.npy"] {
        let (folder, data) = with_data();
        for (number, rows) in data.chunks(6 * 5).enumerate() {
            folder.write(&format!("acts/{number}.npy"), plain_npy("5, 6", rows));
        }
        let mut running = folder.start(":", "train acts --steps 1000000000 --out run");
        running.until(|| folder.path().join("run/cfg.json").exists());
        let (mut shell, shards) = (Command::new("sh"), folder.path().join("acts"));
        assert!(shell.args(["-c", change]).current_dir(shards).status().unwrap().success());
        assert_eq!(running.end().code(), Some(1), "{change}");
        assert!(folder.log().ends_with("57.npy\": it was changed while it was open\n"));
    }
}

#[test]
fn a_search_finishes_on_an_input_that_was_renamed_over() {
    let (folder, data) = with_data();
    folder.write("rows.npy", plain_npy("90000, 6", &data.repeat(300)));
    let search = || folder.after(":", "search --atoms data.npy --rows rows.npy --top 3");
    let expected = search().output().unwrap().stdout;

    // It cannot finish until its output is read, which is far more than a pipe holds.
    let mut running = Running(&folder, search().stdout(Stdio::piped()).spawn().unwrap());
    let (mut output, mut lines) = (running.1.stdout.take().unwrap(), vec![0]);
    output.read_exact(&mut lines).unwrap();
    fs::rename(folder.path().join("data.npy"), folder.path().join("rows.npy")).unwrap();
    output.read_to_end(&mut lines).unwrap();
    assert!(running.end().success() && lines == expected);
}

#[test]
fn what_cannot_fit_is_refused_with_its_size() {
    let (folder, _) = with_data();
    folder.write("wide.npy", plain_npy("2, 500000", &vec![0.0; 1_000_000]));
    folder.write("empty.npy", plain_npy("0, 1000000000000", &[]));
    for (words, cause) in [
        ("train --patch 64 --atoms 100000000", "would need 41.8 TB"),
        ("train wide.npy", "may be transposed"),
        ("train empty.npy", "would need 2.7e26 bytes"),
        ("bench step --tensors 10000 --len 100000000", "would need 16.0 TB"),
        ("bench search --rows 1 --atoms 1000000000 --width 1000 --top 1", "would need 10.0 TB"),
        (
            "bench train --rows 1000000 --atoms 1000000 --width 1 --top 1000000",
            "would need 96.0 TB",
        ),
    ] {
        folder.assert_fails(words, cause);
    }
    if cfg!(target_os = "linux") {
        let words = "train --atoms 8000 --top 8000 --batch 20000";
        assert_fails(&mut folder.after("ulimit -v 4000000", words), "would need 15.");
    }
    assert!(!folder.path().join("wgfuse-run").exists());
}
