"""Usage: FOLDER, with a range of seeds as input. For each, writes models with the runtimes' custom operators."""

import numpy as np
from scipy.ndimage import map_coordinates
from tflite_families import family, write_all, xnnpack
from tflite_micro import runtime
from tflite_model import litert, micro

MOST_DETECTIONS = 12


def with_unused_rows_cleared(path, graph):
    """The fast form leaves them as its memory was."""
    run = litert(path, graph)

    def cleared(inputs):
        *tables, count = run(inputs)
        rows_each = tables[0].shape[1] // MOST_DETECTIONS
        for rows in tables:
            rows[0, int(count[0]) * rows_each :] = 0
        return [*tables, count]

    return cleared


@family(
    "fast",
    "classes",
    "regular",
    "bytes",
    "regular_bytes",
    reference=with_unused_rows_cleared,
    calls=3,
    atol=1e-5,
)
def detection(m, variant):
    count, classes, background = m.between(30, 60), m.between(2, 5), m.between(0, 1)
    shapes = [1, count, m.choice(4, 6)], [1, count, classes + background]
    anchors = np.hstack([m.values("f4", [count, 2], 0.3, 0.7), m.values("f4", [count, 2], 0.2, 0.6)])
    if "bytes" in variant:
        # So few steps give many equal scores.
        inputs = [
            m.input(m.tensor("u1", shapes[0], 0.02, 130)),
            m.input(m.tensor("u1", shapes[1], 0.1, 0), 0, 10),
        ]
        inputs.append(m.constant(anchors * 255, "u1", scale=1 / 255))
    else:
        inputs = [m.input(m.tensor("f4", shapes[0])), m.input(m.tensor("f4", shapes[1]), 0, 1)]
        inputs.append(m.constant(anchors, "f4"))
    options = dict(y_scale=10.0, x_scale=8.0, h_scale=5.0, w_scale=4.0, num_classes=classes)
    options |= dict(nms_score_threshold=m.choice(0.25, 0.85), nms_iou_threshold=m.choice(0.15, 0.55))
    options |= dict(
        max_detections=MOST_DETECTIONS, max_classes_per_detection=2 if variant == "classes" else 1
    )
    if "regular" in variant:
        options |= dict(use_regular_nms=True, detections_per_class=m.choice(3, 100))
    m.result("TFLite_Detection_PostProcess", inputs, [m.tensor("f4", []) for _ in range(4)], **options)


@family(reference=micro, calls=7)
def buffer_with_flag(m, _):
    x = m.input(m.quantized("i1", [1, 1, 2, 3]))
    for options in [{"cycles_max": m.between(1, 3)}, {}]:
        y = m.tensor("i1", [1, m.between(2, 5), 2, 3], x.scale, x.zero, variable=True)
        m.result("CIRCULAR_BUFFER", [x], [y, m.tensor("?", [1])], **options)
        if not options:
            m.graph.operators[-1].customOptions = None


def finished_or_not(path, graph):
    """The output is a variable, so it can be read after a call that ended early."""
    interpreter = runtime.Interpreter.from_file(path)

    def run(inputs):
        interpreter.set_input(inputs[0], 0)
        try:
            interpreter.invoke()
        except RuntimeError:
            pass
        return [interpreter.get_output(0)]

    return run


@family(reference=finished_or_not, calls=13)
def buffers_that_end_calls(m, _):
    x = m.input(m.quantized("i1", [1, 1, 1, 4]))

    def buffered(x, slots, period):
        y = m.tensor("i1", [1, slots, 1, 4], x.scale, x.zero, variable=True)
        return m.node("CIRCULAR_BUFFER", [x], [y], cycles_max=period)

    for period in (2, m.between(2, 3)):
        options = dict(padding=1, strideW=1, strideH=1, filterWidth=1, filterHeight=3)
        x = m.node("MAX_POOL_2D", [buffered(x, 3, period)], [m.like(x)], "Pool2D", **options)
    m.graph.outputs.append(buffered(x, 2, 1).number)


def with_structure(m, *fields):
    """Gives the last node the options of MediaPipe's layers."""
    m.graph.operators[-1].customOptions = list(np.array(fields, "<i4").tobytes())


@family(reference=xnnpack, atol=2e-5)
def transposed_with_bias(m, _):
    x = m.input(m.tensor("f4", [1, m.between(2, 6), m.between(2, 6), m.between(1, 9)]))
    for padding in (1, 2):
        strides, filters = [m.between(1, 3), m.between(1, 3)], m.between(1, 9)
        kernel = [stride + m.between(0, 2) for stride in strides]
        axes = zip(x.shape[1:3], kernel, strides, strict=True)
        sides = [size * stride + (taps - stride) * (padding == 2) for size, taps, stride in axes]
        weights = m.constant(m.values("f4", [filters, *kernel, x.shape[3]]), "f4")
        bias = m.constant(m.values("f4", [filters]), "f4")
        m.result("Convolution2DTransposeBias", [x, weights, bias], [m.like(x, [1, *sides, filters])])
        with_structure(m, padding, *strides[::-1])


@family(reference=xnnpack)
def pool_and_unpool(m, _):
    kernel, sides = [m.between(2, 3), m.between(2, 3)], [m.between(1, 4), m.between(2, 4)]
    x = m.input(m.tensor("f4", [1, kernel[0] * sides[0], kernel[1] * sides[1], m.between(1, 9)]))
    greatest, positions = (m.like(x, [1, *sides, x.shape[3]]) for _ in range(2))
    m.node("MaxPoolingWithArgmax2D", [x], [greatest, positions])
    with_structure(m, 2, *kernel[::-1], *kernel[::-1], *[0] * 5)
    m.result("MaxUnpooling2D", [m.result("NEG", [greatest], [m.like(greatest)]), positions], [m.like(x)])
    with_structure(m, 2, *kernel[::-1], *kernel[::-1], *[0] * 5)


def interpolated(image, x, y, mode):
    return np.stack(
        [map_coordinates(plane, [y, x], order=1, mode=mode) for plane in np.moveaxis(image, 2, 0)], -1
    )


@family(reference=None, atol=1e-4)
def landmarks(m, _):
    """Only MediaPipe itself has these kernels, so the reference is their geometry in complex numbers, and SciPy."""
    width, height, chosen = m.between(3, 6), m.between(3, 6), m.random.permutation(9)[:5]
    target, scales = m.choice(0.0, 1.25), (1.5, 1.25)
    points = m.input(m.tensor("f4", [1, 9, 3]), 0, 7)
    image = m.input(m.tensor("f4", [1, 7, 8, 3]))
    places = m.input(m.tensor("f4", [1, 7, 8, 2]), -2, 9)
    size = dict(output_width=width, output_height=height)
    options = dict(left_rotation_idx=2, right_rotation_idx=7, subset_idxs=chosen.tolist())
    options |= dict(target_rotation_radians=target, scale_x=scales[0], scale_y=scales[1])
    matrix = m.result("Landmarks2TransformMatrix", [points], [m.like(points, [1, 4, 4])], **size, **options)
    m.result("TransformTensorBilinear", [image, matrix], [m.like(image, [1, height, width, 3])], **size)
    m.result("TransformLandmarks", [points, matrix], [m.like(points)])
    m.result("Resampler", [image, places], [m.like(image)])

    def run(inputs):
        points, image, places = (value[0].astype("f8") for value in inputs)
        flat = points[:, 0] + 1j * points[:, 1]
        turn = np.exp(1j * (np.angle(flat[7] - flat[2]) - target))
        upright = flat[chosen] / turn
        across = turn * np.ptp(upright.real) * scales[0] / width
        down = turn * 1j * np.ptp(upright.imag) * scales[1] / height
        centre = (
            turn
            * (upright.real.max() + upright.real.min() + 1j * (upright.imag.max() + upright.imag.min()))
            / 2
        )
        corner = centre - (across * width + down * height) / 2
        matrix = np.eye(4)
        matrix[:2] = [part([across, down, 0, corner]) for part in (np.real, np.imag)]
        rows, columns = np.indices([height, width]) + 0.5
        pixels = corner + across * columns + down * rows - (0.5 + 0.5j)
        moved = corner + across * flat.real + down * flat.imag
        results = [
            matrix,
            interpolated(image, pixels.real, pixels.imag, "constant"),
            np.stack([moved.real, moved.imag, points[:, 2]], -1),
            interpolated(image, places[..., 0], places[..., 1], "grid-constant"),
        ]
        return [result[None].astype("f4") for result in results]

    return run


if __name__ == "__main__":
    write_all()
