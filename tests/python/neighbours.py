"""Imports the libraries named by the arguments, and works with each before it imports the next.

Then it checks that they left each other alone, and prints "done".
"""

import os
import re
import signal
import sys
from pathlib import Path

import numpy as np

# Small integers, so that every order of summation gives the same result. There are enough of them
# for each library to start its threads.
random = np.random.default_rng(0)
X = random.integers(-3, 4, (1, 32, 64, 64)).astype(np.float32)
W = random.integers(-3, 4, (32, 32, 3, 3)).astype(np.float32)
MODEL = "conv.onnx"


def write_model():
    import onnx
    from onnx import helper, numpy_helper

    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, X.shape) for n in "xy")
    conv = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    graph = helper.make_graph([conv], "conv", [x], [y], [numpy_helper.from_array(W, "w")])
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), MODEL)


def with_opdock():
    import opdock as od

    od.set_threads(2)
    return od.load(MODEL)(X).numpy()


def with_torch():
    import torch

    return torch.conv2d(torch.from_numpy(X), torch.from_numpy(W), padding=1).numpy()


def with_onnxruntime():
    import onnxruntime

    return onnxruntime.InferenceSession(MODEL).run(None, {"x": X})[0]


def with_onnx():
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(MODEL).run(None, {"x": X})[0]


def check_one_openmp():
    found = re.findall(r"/\S*/lib[gi]?omp[^/\s]*$", Path("/proc/self/maps").read_text(), re.M)
    # A manylinux wheel must bring its own, which no other library sees.
    private = {path for path in found if "/opdock.libs/" in path}
    assert len(set(found) - private or private) == 1, set(found)


def check_torch_keeps_its_threads():
    import torch

    torch.set_num_threads(3)
    with_opdock()
    assert torch.get_num_threads() == 3


def check_a_forked_child_works(expected):
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(0 if np.array_equal(with_opdock(), expected) else 1)
    assert os.wait()[1] == 0


if __name__ == "__main__":
    names = sys.argv[1:]
    results = [globals()[f"with_{name}"]() for name in names * 2]
    for result in results[1:]:
        # A Winograd convolution rounds even integers.
        np.testing.assert_allclose(result, results[0], atol=1e-2)
    check_one_openmp()
    if "torch" in names:
        check_torch_keeps_its_threads()
    check_a_forked_child_works(with_opdock())
    print("done")
