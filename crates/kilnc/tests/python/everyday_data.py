"""Usage: FOLDER, with `tables` or `recordings` as input. Writes small models whose results are easy to state, and
recordings in each format."""

import os
import struct
import sys
from pathlib import Path

import numpy as np
import onnx.parser
from scipy.io import wavfile
from tflite_model import Model

PCM_GUID = bytes.fromhex("0100000000001000800000aa00389b71")


def save(name, graph):
    opsets = '["": 21, "ai.onnx.ml": 3]'
    onnx.save(onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> g {graph}"), f"{name}.onnx")


def identity(name, declared):
    save(name, f"({declared} x) => ({declared} out) {{ out = Identity(x) }}")


def quantized(name, kind, shape, scale, zero):
    model = Model(0)
    x = model.input(model.tensor(kind, shape, scale, zero))
    model.result("RESHAPE", [x, model.constant(shape)], [model.like(x)])
    model.save(Path(name))


def tables():
    shapes = {"three": "float[N,3]", "one": "float[1,1]", "pairs": "float[2,3]", "grid": "float[1,2,2]"}
    shapes |= {"window": "float[1,4,3]", "planes": "float[1,2,3]", "ids": "int64[1,T]", "bytes": "uint8[1,2]"}
    for name, declared in (shapes | {"words": "string[N,1]", "series": "float[1,T,2]"}).items():
        identity(name, declared)
    inputs = "float[N,1] sepal_length, string[N,1] city, int64[N,2] count"
    save("mixed", f"({inputs}) => (float[N,1] out) {{ out = Identity(sepal_length) }}")
    classifier = (
        'label, p = ai.onnx.ml.LinearClassifier<classlabels_strings=["cat", "dog", "émeu"], '
        "coefficients=[1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0], intercepts=[0.0, 0.0, 0.0]>(x)"
    )
    save("named", f"(float[N,3] x) => (string[N] label, float[N,3] p) {{ {classifier} }}")
    zip_map = 'maps = ai.onnx.ml.ZipMap<classlabels_strings=["cat", "dog", "émeu"]>(p)'
    outputs = "string[N] label, seq(map(string, float)) maps"
    save("zipped", f"(float[N,3] x) => ({outputs}) {{ {classifier} {zip_map} }}")
    quantized("int8", "i1", [1, 2], 0.25, -28)
    np.save("reals.npy", [[0.5, -1.0], [1000.0, 0.13]])
    Path("single").mkdir()
    np.save("single/a.npy", np.float32([1, 2, 3]))


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def extensible(name, samples, width, bits):
    """With a chunk of odd length before the sound. The samples are 16-bit."""
    sound = b"".join(
        int(sample << 8 * width - 16).to_bytes(width, "little", signed=True) for sample in samples
    )
    form = struct.pack("<HHIIHHHHI", 0xFFFE, 1, 8000, 8000 * width, width, 8 * width, 22, bits, 4) + PCM_GUID
    body = b"WAVE" + chunk(b"fmt ", form) + chunk(b"bext", b"odd") + chunk(b"data", sound)
    Path(name).write_bytes(chunk(b"RIFF", body))


def recordings():
    shapes = {"clip": "float[1,4]", "any": "float[N,T]", "pcm": "int16[4]", "planar": "float[1,2,4]"}
    for name, declared in (shapes | {"interleaved": "float[1,4,2]", "features": "float[1,5,3]"}).items():
        identity(name, declared)
    identity("flat", "float[4]")
    total = "sum = ReduceSum(x) next = Add(kept, sum) minus = Neg(next) out = Concat<axis=1>(minus, next)"
    save("total", f"(float[1,4] x, float[1,1] kept) => (float[1,2] out, float[1,1] next) {{ {total} }}")
    quantized("int8", "i1", [1, 4], 1 / 64, 10)
    quantized("coarse", "i2", [1, 4], 2.0, 0)

    sound = np.array([0, 0.5, -1, 0.25])
    wavfile.write("u8.wav", 8000, np.uint8(sound * 128 + 128))
    wavfile.write("i16.wav", 8000, np.int16(sound * 2**15))
    wavfile.write("i32.wav", 8000, np.int32(sound * 2**31))
    wavfile.write("f32.wav", 8000, np.float32(sound))
    wavfile.write("f64.wav", 8000, sound)
    extensible("i24.wav", [int(sample) for sample in sound * 2**15], 3, 24)
    extensible("i24_in_32.wav", [int(sample) for sample in sound * 2**15], 4, 24)
    plain = Path("i16.wav").read_bytes()
    Path("piped.wav").write_bytes(plain[:4] + b"\xff" * 4 + plain[8:40] + b"\xff" * 4 + plain[44:])
    Path("cut.wav").write_bytes(plain[:-2])
    Path("song.wav").write_bytes(b"ID3" + bytes(100))
    wavfile.write("stereo.wav", 8000, np.float32([sound, [0.5] * 4]).T)
    wavfile.write("short.wav", 8000, np.float32(sound[:2]))

    ramp = np.arange(1, 10, dtype="f")
    wavfile.write("ramp.wav", 8000, ramp)
    np.save("ramp.npy", ramp.astype("d"))
    np.save("planar.npy", np.float32([[ramp, -ramp]]))
    np.savetxt("ramp.csv", ramp)
    long = np.random.default_rng(0).integers(-(2**15), 2**15, 4_201).astype("i2")
    wavfile.write("long.wav", 16000, long)
    np.save("long.npy", long / 2**15)

    # The sign of a recording's sum is its class, unless the sum of the one before is carried into it.
    clips = {"down/a": [-0.9] * 8, "down/b": [0.1] * 4 + [-0.2] * 4, "up/c": [0.1] * 4, "up/d": [-0.5] * 4}
    for name, values in clips.items():
        path = Path("signs", name + ".wav")
        path.parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(path, 8000, np.float32(values))
    Path("signs/README.txt").write_text("No sample.")
    Path("rates").mkdir()
    wavfile.write("rates/a.wav", 8000, sound)
    wavfile.write("rates/b.wav", 44100, sound)


os.chdir(sys.argv[1])
{"tables": tables, "recordings": recordings}[sys.stdin.read()]()
