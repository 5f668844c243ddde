"""Usage: image_cases.py FOLDER. Writes ImageDecoder models, with files that Pillow encodes and decodes."""

import io
import json
import struct
import sys
from pathlib import Path

import numpy as np
import onnx.parser
from layout import write_case
from PIL import Image

LIBRARIES = "libjpeg-turbo,libpng,libwebp,libtiff,openjpeg"
VARIANTS = {
    "BMP": ["RGB", "RGBA", "L", "P", "1"],
    "PPM": ["RGB", "L", "1"],
    "JPEG": ["RGB", "L"],
    "PNG": ["RGB", "RGBA", "L", "LA", "P", "1"],
    "WEBP": ["RGB", "RGBA"],
    "TIFF": ["RGB", "RGBA", "L", "P"],
    "JPEG2000": ["RGB", "L"],
}


def encode(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def run_length_bmp():
    palette = bytes([0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0, 0])
    runs = bytes([5, 1, 0, 0, 0, 3, 2, 0, 1, 0, 2, 2, 0, 1])
    header = struct.pack("<IiiHHIIiiII", 40, 5, 2, 1, 8, 1, len(runs), 0, 0, 3, 0)
    return b"BM" + struct.pack("<IHHI", 66 + len(runs), 0, 0, 66) + header + palette + runs


def decode(stream, pixel_format):
    image = Image.open(io.BytesIO(stream))
    if pixel_format == "Grayscale":
        return np.array(image.convert("RGB").convert("L"))[..., None]
    return np.array(image.convert("RGB"))[..., :: -1 if pixel_format == "BGR" else 1]


def write(folder, pixel_format, libraries, examples, output="uint8[H, W, C] image", then="", **settings):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20]> g (uint8[N] file) => ({output})
        {{ image = ImageDecoder<pixel_format = "{pixel_format}">(file) {then} }}"""
    )
    write_case(folder, model, [([np.frombuffer(stream, np.uint8)], outputs) for stream, outputs in examples])
    flags = ["--max-extent", "20"] if then else ["--max-dim", "H=16", "--max-dim", "W=20"]
    flags += ["--image-decoder-libs", libraries] * bool(libraries)
    (folder / "data.json").write_text(json.dumps({"flags": flags, **settings}))


def main():
    folder = Path(sys.argv[1])
    source = Image.fromarray(np.random.default_rng(0).integers(0, 256, (11, 13, 4), np.uint8))
    colours = source.convert("RGB")
    streams = [
        encode((source if "A" in mode else colours).convert(mode), kind)
        for kind in VARIANTS
        for mode in VARIANTS[kind]
    ]
    streams += [
        encode(colours, "JPEG", progressive=True, subsampling=0),
        encode(colours, "TIFF", compression="tiff_lzw"),
        encode(colours, "JPEG2000", no_jp2=True),
        run_length_bmp(),
        b"P2\n# a comment\n2 2 15\n0 5\n10 15\n",
        b"P1 3 2 010 1 1 0",
    ]
    good = [(stream, [decode(stream, "RGB")]) for stream in streams]
    cut = [encode(colours, kind) for kind in VARIANTS]
    broken = [stream[:length] for stream in cut for length in (3, 20, len(stream) * 9 // 10)] + [b"no image"]
    write(folder / "formats", "RGB", LIBRARIES, good + [(b, [np.zeros((0, 0, 3), np.uint8)]) for b in broken])
    for pixel_format in ("BGR", "Grayscale"):
        write(folder / pixel_format, pixel_format, "none", [(streams[0], [decode(streams[0], pixel_format)])])
    too_large = encode(colours.resize((21, 4)), "BMP")
    write(folder / "too_large", "RGB", "none", [(too_large, [])], fault="CapacityExceeded")
    # The capacity alone would answer this comparison.
    narrow = (
        "width = Shape<start = 1, end = 2>(image)  most = Constant<value_int = 21>()  y = Less(width, most)"
    )
    write(folder / "unread", "RGB", "none", [(too_large, [])], "bool[1] y", narrow, fault="CapacityExceeded")
    write(folder / "library_left_out", "RGB", "libpng", [(encode(colours, "JPEG"), [])], fault="InvalidValue")
    write(folder / "no_choice", "RGB", "", [], refused="--image-decoder-libs")


if __name__ == "__main__":
    main()
