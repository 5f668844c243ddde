"""usage: add_front_end.py FOLDER FILE

Writes the Whisper encoder of FOLDER with its log-mel spectrogram in front, so that it takes samples of sound.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

# Slaney's scale is linear up to 1 kHz, which is 15 mels. Above that, 27 mels multiply a frequency by 6.4.
KNEE_HERTZ = 1000
KNEE_MELS = 15
LOG_STEP = np.log(6.4) / 27
SAMPLE_RATE = 16000


def mel_filters(bands: int, window: int) -> NDArray[np.float64]:
    """Triangles of equal area up to half the sample rate, as [bands, frequencies]."""
    top = KNEE_MELS + np.log(SAMPLE_RATE / 2 / KNEE_HERTZ) / LOG_STEP
    mels = np.linspace(0, top, bands + 2)
    linear = KNEE_HERTZ * mels / KNEE_MELS
    logarithmic = KNEE_HERTZ * np.exp((mels - KNEE_MELS) * LOG_STEP)
    corners = np.where(mels < KNEE_MELS, linear, logarithmic)
    frequencies = np.fft.rfftfreq(window, 1 / SAMPLE_RATE)
    filters = []
    for band in range(bands):
        low, peak, high = corners[band : band + 3]
        filters.append(np.interp(frequencies, [low, peak, high], [0, 2 / (high - low), 0]))
    return np.array(filters)


def fourier_kernels(window: int) -> NDArray[np.float64]:
    """The Fourier transform under a Hann window, as the kernels of a convolution: all cosines, then all sines."""
    phases = 2 * np.pi * np.arange(window) / window
    angles = np.outer(np.arange(window // 2 + 1), phases)
    hann = (1 - np.cos(phases)) / 2
    kernels: NDArray[np.float64] = np.concatenate([np.cos(angles), np.sin(angles)]) * hann
    return kernels[:, None, :]


def front_end(config: dict[str, int]) -> onnx.GraphProto:
    window = config["n_fft"]
    hop = config["hop_length"]
    bands = config["feature_size"]
    samples = config["n_samples"]
    frequencies = window // 2 + 1
    # Frames are centred on their samples. Whisper drops the last frame, so the end gets one hop less of padding.
    graph = onnx.parser.parse_graph(f"""
        front_end (float[1, 1, {samples}] audio) => (float[1, {bands}, {samples // hop}] features)
        <int64[6] pads = {{0, 0, {window // 2}, 0, 0, {window // 2 - hop}}},
         int64[2] halves = {{{frequencies}, {frequencies}}}, float least_energy = {{1e-10}},
         float ln_10 = {{{np.log(10)}}}, float decades = {{8}}, float four = {{4}}>
        {{
            padded = Pad<mode = "reflect">(audio, pads)
            spectrum = Conv<strides = [{hop}]>(padded, fourier_kernels)
            squares = Mul(spectrum, spectrum)
            real, imaginary = Split<axis = 1>(squares, halves)
            power = Add(real, imaginary)
            energy = MatMul(mel_filters, power)
            positive = Max(energy, least_energy)
            natural_log = Log(positive)
            level = Div(natural_log, ln_10)
            loudest = ReduceMax(level)
            floor = Sub(loudest, decades)
            clamped = Max(level, floor)
            shifted = Add(clamped, four)
            features = Div(shifted, four)
        }}""")
    tables = {"fourier_kernels": fourier_kernels(window), "mel_filters": mel_filters(bands, window)}
    for name, table in tables.items():
        graph.initializer.append(onnx.numpy_helper.from_array(table.astype(np.float32), name))
    return graph


def main(folder: Path, output: Path) -> None:
    config = json.loads((folder / "preprocessor_config.json").read_text())
    if config["sampling_rate"] != SAMPLE_RATE:
        sys.exit(f"error: the model takes {config['sampling_rate']} Hz, and Whisper takes {SAMPLE_RATE}")
    encoder = onnx.load(folder / "encoder_model.onnx")
    front = onnx.helper.make_model(front_end(config), opset_imports=encoder.opset_import)
    front.ir_version = encoder.ir_version
    front = onnx.compose.add_prefix(front, "mel/", rename_inputs=False)
    onnx.save(onnx.compose.merge_models(front, encoder, [("mel/features", "input_features")]), output)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
