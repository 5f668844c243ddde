//! Several graphs in one C file, and what language models need beside them.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use serde_json::{Value as Json, json};

const ENTRIES: &str = "--entry encode=encode.onnx --entry start=start.onnx --entry step=step.onnx";
const FLAGS: &str = "--state memory=encoded --state past_*_*=present_*_* \
    --max-dim frames=6 --max-dim prompt=8 --max-dim past=10";
const INPUTS: &str = "--input audio=audio.npy --input ids=prompt.npy --input step:ids=tokens.npy";

fn models() -> Sandbox {
    Sandbox::around(cases::generate("entry_models.py", ""))
}

fn report(sandbox: &Sandbox, flags: &str) -> Json {
    sandbox.ok(&format!("kilnc compile {flags} --output m.c --report m.json"));
    serde_json::from_str(&sandbox.read("m.json")).unwrap()
}

#[test]
fn entries_match_onnx_runtime_on_each_kind_of_target() {
    let sandbox = models();
    for flags in ["--sanitize", "--target native --last logits:0", "--target cortex-m4"] {
        let verdict = sandbox.ok(&format!("kilnc verify {ENTRIES} {FLAGS} {flags}")).stderr;
        assert_holds(&verdict, "call 5, of step");
        assert_holds(&verdict, "verified: the C matches ONNX Runtime");
    }
    let again = "--call encode,start,step,start,step --runtime interpreter";
    let verdict = sandbox.ok(&format!("kilnc verify {ENTRIES} {FLAGS} {INPUTS} {again}")).stderr;
    assert_holds(&verdict, "call 9, of step");
    // The bound of the state ends the calls.
    let verdict = sandbox.ok(&format!("kilnc verify {ENTRIES} {FLAGS} --calls 50")).stderr;
    assert!(verdict.contains("call 7, of step") && !verdict.contains("call 8"), "{verdict}");
}

#[test]
fn a_weight_is_stored_once_for_all_its_readers() {
    let sandbox = models();
    let parameter_bytes = 4 * (96 * 48 + 48 * 48);
    for target in ["portable", "x86-64", "aarch64", "cortex-m4"] {
        let report = report(&sandbox, &format!("{ENTRIES} {FLAGS} --target {target}"));
        let stored = report["embedded_weight_bytes"].as_u64().unwrap();
        assert!(stored < parameter_bytes * 6 / 5, "{target} stores {stored} bytes");
    }
}

#[test]
fn the_report_lists_each_entry_without_its_state() {
    let report = report(&models(), &format!("{ENTRIES} {FLAGS} --last logits:0"));
    let start = &report["entries"][1];
    assert_eq!(start["name"], "start");
    assert_eq!(start["dims"][0]["name"], "prompt");
    assert_eq!(start["inputs"].as_array().unwrap().len(), 1);
    assert_eq!(start["outputs"][0]["shape"], json!([1, 96]));
    assert_eq!(report["entries"][2]["dims"], json!([]));
}

#[test]
fn the_page_shows_each_entry() {
    let sandbox = models();
    sandbox.ok(&format!("kilnc inspect {ENTRIES} {FLAGS} --html page.html"));
    let page = sandbox.read("page.html");
    for heading in ["Interface of encode", "Arena of start", "Kernels of step"] {
        assert_holds(&page, heading);
    }
    assert_eq!(page.matches("id=\"k0\"").count(), 1);
}

#[test]
fn last_saves_the_work_of_the_other_rows() {
    let sandbox = models();
    let macs = |flags: &str| {
        report(&sandbox, &format!("start.onnx --input-dim heard=1 --max-dim prompt=8 {flags}"))["macs"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(macs("") - macs("--last logits:0"), 7 * 48 * 96);
}

#[test]
fn a_turn_can_be_taken_back() {
    let sandbox = models();
    report(&sandbox, &format!("{ENTRIES} {FLAGS} --last logits:0"));
    sandbox.assert_runs(
        "static m_arena_t arena;
        static float audio[2][48] = {{1}, {0, 1}}, first[96], other[96], again[96];
        int64_t prompt[3] = {1, 2, 3}, word = 4, another = 5;
        m_reset(&arena);
        assert(m_encode_run(&arena, 2, audio[0]) == 0 && m_start_run(&arena, 3, prompt, first) == 0);
        assert(m_step_run(&arena, &word, first) == 0 && m_step_run(&arena, &another, other) == 0);
        assert(m_truncate(&arena, 6) == 1 && m_truncate(&arena, -1) == 1 && m_truncate(&arena, 5) == 0);
        assert(m_step_run(&arena, &word, again) == 0 && memcmp(first, again, sizeof first) != 0);
        assert(m_truncate(&arena, 3) == 0);
        assert(m_step_run(&arena, &word, again) == 0 && memcmp(first, again, sizeof first) == 0);",
    );
}

#[test]
fn a_trusted_file_has_only_its_header_checked() {
    let sandbox = models();
    report(&sandbox, &format!("{ENTRIES} {FLAGS} --large-weight-threshold 1"));
    sandbox.assert_runs(
        r#"static unsigned char block[1 << 16];
        unsigned char *bytes = block + (64 - (uintptr_t)block % 64);
        size_t size = fread(bytes, 1, sizeof block - 64, fopen("m.bin", "rb"));
        assert(m_attach(bytes, size) && m_attach_trusted(bytes, size));
        bytes[size / 2] ^= 1;
        assert(!m_attach(bytes, size) && m_attach_trusted(bytes, size));
        assert(!m_attach_trusted(bytes, size - 1));
        bytes[0] ^= 1;
        assert(!m_attach_trusted(bytes, size));"#,
    );
}

#[test]
fn run_and_bench_call_each_entry() {
    let sandbox = models();
    let table = sandbox.ok(&format!("kilnc run {ENTRIES} {FLAGS} {INPUTS} --output-dir out")).stdout;
    assert_holds(&table, "f32[3, 1, 96]  out/step/logits.npy");
    assert!(sandbox.path("out/start/logits.npy").exists());

    let tables = sandbox.ok(&format!("kilnc bench {ENTRIES} {FLAGS} --state-length 9 --seconds 0.01")).stdout;
    assert_holds(&tables, "Entry encode");
    assert_holds(&tables, "after 9 positions");
    assert_eq!(tables.matches("times as long").count(), 3, "{tables}");
    sandbox.fails(&format!("kilnc bench {ENTRIES} {FLAGS} --state-length 10"), 1, "holds 10 positions");
}

#[test]
fn the_count_of_a_call_follows_the_length_of_its_state() {
    let sandbox = models();
    let instructions = |length: usize| {
        let flags = format!("--call step --target cortex-m55 --state-length {length} --json");
        let messages = sandbox.ok(&format!("kilnc bench {ENTRIES} {FLAGS} {flags}")).stderr;
        let result: Json = serde_json::from_str(messages.lines().last().unwrap()).unwrap();
        result["instructions"].as_u64().unwrap()
    };
    assert!(instructions(9) > instructions(1) + 8 * 48 / 4);
}

#[test]
fn errors_name_the_entry() {
    let sandbox = models();
    for (file, kind) in [("other_type", "i32[frames, 48]"), ("other_width", "f32[frames, 40]")] {
        let entries = ENTRIES.replace("encode.onnx", &format!("{file}.onnx"));
        let message = format!("'encoded' of the entry 'encode', which is {kind}");
        sandbox.fails(&format!("kilnc compile {entries} {FLAGS} --output m.c"), 1, &message);
    }
    let twice = "--entry a=encode.onnx --entry A=encode.onnx";
    sandbox.fails(&format!("kilnc compile {twice} --output m.c"), 1, "cannot tell its name from");
    sandbox.fails("kilnc compile --entry a=counted.onnx --output m.c", 1, "entry 'a'");
    sandbox.fails(&format!("kilnc run {ENTRIES} {FLAGS} --call stop"), 1, "are encode, start, step");
    sandbox.fails(&format!("kilnc run {ENTRIES} {FLAGS} --input audio=audio.npy"), 1, "entry 'start'");
    sandbox.fails(&format!("kilnc run {ENTRIES} {FLAGS} --input sound=audio.npy"), 1, "names no input");
}

#[test]
fn axes_of_one_name_may_differ_where_the_graph_allows() {
    let sandbox = models();
    let inputs = "--input x=three.npy --input old=two.npy";
    let verdict = sandbox.ok(&format!("kilnc verify joined.onnx {inputs}")).stderr;
    assert_holds(&verdict, "this is the C of --separate-dim old:0");
    assert_holds(&verdict, "f32[5, 2]");
    sandbox.fails(&format!("kilnc run added.onnx {inputs}"), 1, "status 3");
    let report = report(&sandbox, "joined.onnx --separate-dim old:0 --max-dim n=4");
    assert_eq!(report["dims"][1], json!({ "name": "old:0", "min": 0, "max": 4 }));
    sandbox.fails("kilnc compile joined.onnx --separate-dim old:1", 1, "no open axis");
    let state = "--separate-dim old:0 --state old=y --max-dim old:0=16";
    assert_holds(&sandbox.ok(&format!("kilnc inspect joined.onnx {state}")).stdout, "state");
}

#[test]
fn a_size_without_a_bound_says_what_it_counts() {
    let sandbox = models();
    for part in ["--max-extent N", "the steps from", "gives 4 positions along axis 0 of the output 'wave'"] {
        sandbox.fails("kilnc compile counted.onnx", 1, part);
    }
}
