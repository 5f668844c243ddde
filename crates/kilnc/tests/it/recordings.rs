//! WAV files, and long recordings that feed a model hop by hop.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use crate::data_sets::{calls_in, result};
use kilnc_host::reading::Reading;

fn sandbox() -> Sandbox {
    Sandbox::around(cases::generate("everyday_data.py", "recordings"))
}

#[test]
fn sound_takes_the_type_and_the_shape_of_the_input() {
    let sandbox = sandbox();
    for format in ["u8", "i16", "i24", "i24_in_32", "i32", "f32", "f64", "piped"] {
        let read = |model| calls_in(&sandbox, model, &format!("{format}.wav"), Reading::default());
        assert_eq!(read("clip.onnx"), "[1, 4] 0 0.5 -1 0.25", "{format}");
        assert_eq!(read("pcm.onnx"), "[4] 0 16384 -32768 8192", "{format}");
        assert_eq!(read("int8/model.tflite"), "[1, 4] 10 42 -54 26", "{format}");
    }
    let plain = Reading::default;
    let stored = || Reading { values_are_stored: Some(true), ..plain() };
    let hop = |hop| Reading { hop: Some(hop), ..plain() };
    let windows = "[1, 4] 1 2 3 4 | [1, 4] 4 5 6 7";
    for (model, file, reading, expected) in [
        ("clip.onnx", "stereo.wav", plain(), "[1, 4] 0.25 0.5 -0.25 0.375"),
        ("clip.onnx", "stereo.wav", Reading { channels: vec![2], ..plain() }, "[1, 4] 0.5 0.5 0.5 0.5"),
        ("planar.onnx", "stereo.wav", plain(), "[1, 2, 4] 0 0.5 -1 0.25 0.5 0.5 0.5 0.5"),
        ("interleaved.onnx", "stereo.wav", plain(), "[1, 4, 2] 0 0.5 0.5 0.5 -1 0.5 0.25 0.5"),
        ("clip.onnx", "short.wav", plain(), "[1, 4] 0 0.5 0 0"),
        ("int8/model.tflite", "short.wav", plain(), "[1, 4] 10 42 10 10"),
        ("any.onnx", "short.wav", plain(), "[1, 2] 0 0.5"),
        ("clip.onnx", "u8.wav", stored(), "[1, 4] 0 16384 -32768 8192"),
        ("coarse/model.tflite", "i16.wav", stored(), "[1, 4] 0 16384 -32768 8192"),
        ("clip.onnx", "ramp.wav", hop(3), windows),
        ("clip.onnx", "ramp.csv", hop(3), windows),
        ("clip.onnx", "ramp.npy", hop(3), windows),
        (
            "planar.onnx",
            "planar.npy",
            hop(4),
            "[1, 2, 4] 1 2 3 4 -1 -2 -3 -4 | [1, 2, 4] 5 6 7 8 -5 -6 -7 -8",
        ),
    ] {
        assert_eq!(calls_in(&sandbox, model, file, reading), expected, "{model} {file}");
    }
    for (model, file, reading, message) in [
        ("clip.onnx", "cut.wav", plain(), "cut short: it has 3 of its 4 frames"),
        ("clip.onnx", "song.wav", plain(), "no WAV file that kilnc reads"),
        ("clip.onnx", "ramp.wav", plain(), "give --hop 4"),
        ("clip.onnx", "ramp.wav", hop(5), "--hop is longer than a window"),
        ("clip.onnx", "i16.wav", Reading { channels: vec![2], ..plain() }, "none is number 2"),
        ("features.onnx", "ramp.wav", plain(), "such as a spectrogram"),
        ("coarse/model.tflite", "i16.wav", plain(), "--values stored"),
        ("clip.onnx", "rates", plain(), "b.wav has 44100 Hz"),
    ] {
        assert_holds(&calls_in(&sandbox, model, file, reading), message);
    }

    let whole = std::fs::read(sandbox.path("i24.wav")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut damaged = whole.clone();
        for _ in 0..2 {
            damaged[random.usize(12..whole.len())] =
                *random.choice(&[0, 1, 2, 3, 6, 8, 16, 64, 255]).unwrap();
        }
        std::fs::write(sandbox.path("damaged.wav"), damaged).unwrap();
        let outcome = calls_in(&sandbox, "clip.onnx", "damaged.wav", plain());
        assert!(outcome.starts_with("[1, 4] ") || outcome.contains("damaged.wav"), "{outcome}");
    }
}

#[test]
fn a_long_recording_feeds_a_stream_hop_by_hop() {
    let sandbox = sandbox();
    let run = "kilnc run --target portable --build-cache built";
    for (arguments, folder) in [
        ("clip.onnx --stream x:1=2 --input long.wav", "wav"),
        ("clip.onnx --stream x:1=2 --input long.npy", "npy"),
        ("clip.onnx --stream x:1=2 --data ramp.csv", "csv"),
        ("flat.onnx --stream x:0=2 --input ramp.npy", "flat"),
        ("total.onnx --state kept=next --input ramp.wav", "chunks"),
        ("total.onnx --state kept=next --input ramp.npy --hop 3", "context"),
    ] {
        let notes = sandbox.ok(&format!("{run} {arguments} --output-dir {folder}")).stderr;
        assert_eq!(notes.contains("the end is left out"), folder != "context", "{notes}");
    }
    let check = "import numpy as np
out = lambda folder: np.load(folder + '/out.npy')
windows = lambda x: np.lib.stride_tricks.sliding_window_view(np.r_[0, 0, x], 4)[::2, None].astype('f')
for folder, x in ('wav', np.load('long.npy')), ('npy', np.load('long.npy')), ('csv', np.load('ramp.npy')):
    np.testing.assert_array_equal(out(folder), windows(x), strict=True)
assert out('flat')[-1].tolist() == [5, 6, 7, 8]
assert out('chunks')[:, 0, 1].tolist() == [10, 36]
assert out('context')[:, 0, 1].tolist() == [6, 24, 54]";
    sandbox.ok(&format!("python -c \"{check}\""));
    let found = result(&sandbox, "kilnc verify clip.onnx --stream x:1=2 --input long.wav");
    assert_eq!([&found["calls"], &found["within_tolerance"]], [2100, 2100]);

    let verify = "kilnc verify total.onnx --state kept=next --data signs --build-cache built";
    for (flags, correct) in [("", 3), ("--runtime interpreter --classes up,down", 1)] {
        let found = result(&sandbox, &format!("{verify} {flags}"));
        let figures = ["calls", "within_tolerance", "labels", "correct"].map(|name| &found[name]);
        assert_eq!(figures, [6, 6, 4, correct]);
    }
}
