import numpy as np
from bug import Bug

WIDTH, SHRINK = 2**16, 32


def shrunk(image):
    import onnxruntime
    from onnx import parser

    model = parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        shrink (uint8[a, b, c, d] x, float[4] scales) => (uint8[a, b, e, f] y)
        <float[0] region = {}> { y = Resize <mode = "linear"> (x, region, scales) }"""
    )
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    scales = np.array([1, 1, 1 / SHRINK, 2**-10], "float32")
    return session.run(None, {"x": image[None, None], "scales": scales})[0][0, 0]


def shrinks_the_last_rows(count):
    (image := np.zeros((count // WIDTH, WIDTH), "uint8"))[-SHRINK:] = 4
    return (shrunk(image)[-1] == 4).all()


def check_resize(lt):
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

    image = lt.virtual((lt.N * SHRINK, WIDTH), "uint8")
    return lt.check(
        shrunk, image, raises=(Fail, InvalidArgument, RuntimeException), boundaries=[2**31]
    )


def small_resize():
    (image := np.zeros((2 * SHRINK, WIDTH), "uint8"))[-SHRINK:] = 4
    return shrunk, image


BUGS = {
    "onnxruntime-resize": Bug(
        "onnxruntime==1.15.1 onnx==1.14.1 numpy==1.24.2",
        *(shrinks_the_last_rows, 2**31 + 2**22, check_resize, "crashed", "below input 0"),
        fixed="onnxruntime==1.32.0 onnx",
        example=small_resize,
    )
}
