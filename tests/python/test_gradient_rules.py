"""Every operator's gradient against finite differences in float64."""

import functools

import numpy as np
import pytest

import opdock as od
from opdock import ops

X = (2, 11, 2, 3)  # a ragged last block of channels
CHANNELS = (11, 1, 1)


class Case:
    """A function of float operands, each given as a shape or as (shape, low, high)."""

    def __init__(self, op, label, function, *operands):
        self.op, self.label, self.function = op, label, function
        self.operands = [
            each if each and isinstance(each[0], tuple) else (each, -2, 2) for each in operands
        ]

    def results(self, *operands):
        result = self.function(*operands)
        return tuple(result) if isinstance(result, (tuple, list)) else (result,)

    @functools.cached_property
    def solved(self):
        """The inputs, a weight for each result, and the slopes of the weighted sum."""
        random = np.random.default_rng(0)
        inputs = [np.array(random.uniform(low, high, shape)) for shape, low, high in self.operands]

        def evaluate():
            return [y.numpy() for y in self.results(*map(od.array, inputs))]

        weights = [np.array(random.uniform(-2, 2, y.shape)) for y in evaluate()]
        slopes = [np.zeros_like(x) for x in inputs]
        for x, slope in zip(inputs, slopes, strict=True):
            for index in np.ndindex(x.shape):
                middle = x[index]
                x[index] = middle + 1e-6
                above = evaluate()
                x[index] = middle - 1e-6
                below = evaluate()
                x[index] = middle
                pairs = zip(weights, above, below, strict=True)
                slope[index] = sum((w * (a - b)).sum() for w, a, b in pairs) / 2e-6
        return inputs, weights, slopes


CASES = []


def case(op, label, function, *operands):
    CASES.append(Case(op, label, function, *operands))


def called(op, label, *operands, **attributes):
    case(op, label, lambda *xs: getattr(ops, op)(*xs, **attributes), *operands)


for op in "negative abs relu square exp expm1 sigmoid erf sin cos atan sinh cosh tanh".split():
    called(op, "", X)
called("silu", "", X)
for op in "sqrt rsqrt reciprocal log log1p log2 log10".split():
    called(op, "", (X, 0.2, 3))
for op in "tan asin acos".split():
    called(op, "", (X, -0.9, 0.9))
for op in "add subtract multiply atan2 logaddexp maximum minimum prelu gate".split():
    called(op, "", X, X)
    called(op, "channels", X, CHANNELS)
    called(op, "scalar_first", (), (3, 9))
    called(op, "outer", (3, 1), (1, 9))
    case(op, "twice", lambda x, op=op: getattr(ops, op)(x, x), (3, 9))
for op in "divide remainder pow".split():
    called(op, "", (X, 0.2, 3), (X, 0.5, 2))
    called(op, "channels", (X, 0.2, 3), (CHANNELS, 0.5, 2))
    called(op, "scalar_first", ((), 0.2, 3), ((3, 9), 0.5, 2))
called("remainder", "negative", X, (X, -2, -0.5))
case("pow", "negative_base", lambda x: x**3 + x**2 + x**-2, (X, -3, -0.5))
called("clip", "", X, (CHANNELS, -1, 0), ((), 0, 1))
called("clip", "crossed", X, X, X)
case("where", "", lambda a, b: od.where(a > b, a * 3, b), X, CHANNELS)
case("where", "float_condition", lambda c, a: ops.where(od.relu(c), a, 1.0), X, X)
case("cast", "", lambda x: ops.cast(x, dtype=od.float64), X)

called("transpose", "", X)
called("transpose", "axes", X, axes=(1, -1, 0, 2))
called("expand_dims", "", X, axes=(0, -2))
called("squeeze", "", (1, 11, 1, 3))
called("squeeze", "channels", (2, 1, 1, 3), axes=(-3,))
called("broadcast_to", "", (11, 1, 3), shape=X)
called("broadcast_to", "channels", (2, 1, 2, 3), shape=X)
called("reshape", "", X, shape=(2, 11, -1))
called("reshape", "flat", X, shape=(-1, 4))

for label, axis, begin, end, step, count in [
    ("whole_block", 1, 0, 8, 1, 8),
    ("through_blocks", 1, 3, -1, 1, 7),
    ("columns", -1, 1, 9, 1, 2),
    ("stepped", 1, 1, 11, 3, 4),
    ("backwards", 1, 8, -99, -2, 5),
    ("reversed", 1, 99, -99, -1, 11),
    ("single", 1, 0, -99, -4, 1),
    ("all", 0, 0, 2, 1, 2),
    ("empty", 1, 4, 4, 1, 0),
]:
    bounds = dict(axes=(axis,), begin=(begin,), end=(end,), step=(step,))
    part = list(X)
    part[axis] = count
    called("slice", label, X, **bounds)
    called("slice_update", label, X, tuple(part), **bounds)
called("slice", "leading_axes", X, begin=(1, 2), end=(2, 9))
called("slice_update", "broadcast", X, (3,), begin=(1, 2), end=(2, 9))
called("slice_axis", "", X, axis=-3, begin=-9, end=-2)
called("slice_axis", "open", X, axis=3, begin=1)
for sizes in (8, 3), (2, 0, 5, 4):
    called("split", len(sizes), X, sizes=sizes, axis=1)
for used in (1,), (0, 2), (1, 2):
    case(
        "split",
        "_".join(map(str, ("only", *used))),
        lambda x, used=used: [ops.split(x, sizes=(2, 5, 4), axis=-3)[i] for i in used],
        X,
    )

called("copy", "", X)
case("copy", "to", lambda x: x.to(layout="nChw4c") * 2, X)
called("concat", "", X, (2, 0, 2, 3), (2, 3, 2, 3), axis=1)
case("concat", "twice", lambda a, b: od.concat([a, b, a], axis=-1), X, (2, 11, 2, 1))
case("concat", "appended", lambda a: od.concat([od.concat([od.concat([a, a]), a]), a])[1:], X)
for axis in 0, 1, -1:
    called("stack", axis, (2, 9, 3), (2, 9, 3), axis=axis)
for mode in "constant", "edge", "reflect", "wrap":
    called("pad", mode, X, (), before=(0, 3, 1, 0), after=(1, 2, 0, 4), mode=mode)

PICKS = np.array([[9, 2, -2], [0, 2, 2]])
case("gather", "", lambda x: ops.gather(x, PICKS, axis=1), X)
case("gather", "scalar", lambda x: ops.gather(x, od.array(1, "int32"), axis=-1), X)
case("gather", "empty", lambda x: ops.gather(x, PICKS[:0], axis=1), X)
for how in "none", "add", "multiply", "max", "min":
    for label, shape in ("", (2, 2, 3, 2, 3)), ("_broadcast", (3, 1, 3)):
        scatter = functools.partial(ops.scatter, axis=1, reduction=how)
        case("scatter", how + label, lambda x, u, f=scatter: f(x, PICKS, u), X, shape)
    update = functools.partial(ops.index_update, axes=(1, 3), reduction=how)
    case("index_update", how, lambda x, u, f=update: f(x, PICKS, PICKS % 2, u), X, (2, 3, 2, 2))
case("index", "", lambda x: ops.index(x, PICKS, PICKS % 3, axes=(1, 3)), X)
case("index", "empty", lambda x: ops.index(x, PICKS[:0], axes=(1,)), X)
case("take_along_axis", "", lambda x: ops.take_along_axis(x, PICKS[:, :, None, None], axis=1), X)
called("sort", "", X, axis=1, descending=True)
case("topk", "", lambda x: od.topk(x, 2, axis=1).values, X)
called("attention", "", (2, 3, 4), (1, 5, 4), (1, 5, 2), causal=True)
called("attention", "masked", (3, 4), (5, 4), (5, 2), (3, 5), scale=0.7)

called("arange", "", (), (), count=5)
called("flip", "", X, axes=(1, 3))
called("roll", "", X, shifts=(3, -1), axes=(1, 3))
called("tile", "", X, repeats=(2, 1, 3))
called("repeat", "", X, repeats=(2,), axis=1)
called("repeat", "each", X, repeats=(2, 0, 3), axis=3)
called("tril", "", (2, 9, 5), k=-1)
called("triu", "", (2, 9, 5), k=1)

for op in "sum prod mean var std logsumexp max min".split():
    operand = (X, 0.7, 1.3) if op == "prod" else X
    called(op, "all", operand)
    called(op, "channels", operand, axes=(1,), keepdims=True)
    called(op, "apart", operand, axes=(-1, 0))
    called(op, "no_axes", (3, 9), axes=())
for op in "sum prod".split():
    called(op, "empty", (3, 0, 2), axes=(1,))
for op in "var std".split():
    called(op, "corrected", X, axes=(1,), correction=1)
for op in "softmax log_softmax".split():
    called(op, "", X)
    called(op, "channels", X, axes=(1, 2))
    called(op, "empty", (3, 0))
called("cumsum", "", X, axis=1)
called("cumsum", "last", X, axis=-1)
called("sum_to_shape", "", X, shape=CHANNELS)
called("sum_to_shape", "same", X, shape=X)

# These have more cases beside their other tests.
called("matmul", "", (2, 3, 9), (9, 4))
called("conv", "", X, (3, 11, 2, 2), (3,), padding=(1,))
called("conv_transpose", "", X, (11, 3, 2, 2), (3,), stride=(2,))
called("max_pool", "", X, window=(2,), stride=(1,))
called("avg_pool", "", X, window=(2,), stride=(1,))
called("gelu", "", X)
called("gelu", "tanh", X, approximate="tanh")
called("layer_norm", "", X, (3,), (3,))
called("layer_norm", "channels", X, CHANNELS, axes=(1, 2))
for mode in "nearest", "linear", "cubic":
    called("resize", mode, X, sizes=(5, 2), mode=mode)
called("batch_norm", "", X, (11,), (11,))
for reverse in False, True:
    called("lstm", reverse, (3, 2, 3), (8, 3), (8, 2), (8,), (8,), (2, 2), (2, 2), reverse=reverse)
    options = dict(reverse=reverse, reset_first=reverse)
    called("gru", reverse, (3, 2, 3), (6, 3), (6, 2), (6,), (6,), (2, 2), **options)
    called("rnn", reverse, (3, 2, 3), (2, 3), (2, 2), (2,), (2,), (2, 2), reverse=reverse)
called("unfold", "", (2, 9, 3), axis=1, size=4, step=2)
for n in 6, 7:
    called("rfft", n, (2, n))
    called("irfft", n, (2, 4, 2), n=n)
case("cross_entropy", "", lambda x: ops.cross_entropy(x, np.array([8, 0, 8])), (3, 9))
called("squared_error", "", X, X)
called("absolute_error", "", X, X)
called("binary_cross_entropy", "", (X, 0.1, 0.9), (X, 0, 1))
called("binary_cross_entropy", "logits", X, (X, 0, 1), logits=True)
called("einsum", "", (2, 3, 9), (4, 9), equation="bij,kj->bki")
for order in 1, 2, 3, np.inf:
    called("norm", f"order_{order}", X, axes=[1, 3], order=order)
called("all_reduce", "", X)
called("broadcast_from", "", X)


def view(values):
    """Transposed, reversed and with gaps."""
    if values.ndim == 0:
        return od.array(np.array([0, values]))[1]
    return od.permute_dims(od.array(np.repeat(values.T[::-1], 2, axis=0))[::-2])


def blocked(values):
    tag = "aB" + "cdef"[: values.ndim - 2] + "8b" if values.ndim > 1 else "plain"
    return od.array(values).to(layout=tag)


def channels_last(values):
    return od.array(values).to(layout="channels_last")


class Wrapped(od.Block):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *operands):
        return self.function(*operands)


@pytest.mark.filterwarnings("error")  # a block that fell back to eager calls would warn
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.op}-{case.label}".rstrip("-"))
def test_it_matches_finite_differences(case, hybridized):
    inputs, weights, slopes = case.solved
    block = Wrapped(case.results)
    block.hybridize(hybridized)
    everything = range(len(inputs))
    trials = [(form, form, everything) for form in (od.array, view, blocked, channels_last)]
    trials += [(blocked, od.array, everything), (od.array, blocked, everything)]
    # Each operand alone, for which less is saved.
    trials += [(od.array, od.array, [i]) for i in everything if len(inputs) > 1]
    for form, upstream_form, wanted in trials:
        operands = [form(x) for x in inputs]
        for i in wanted:
            operands[i].attach_grad()
        with od.record():
            results = block(*operands)
        if any(y.is_tracked for y in results):
            od.backward(results, [upstream_form(w) for w in weights])
        for i in wanted:
            gradient = operands[i].grad
            got = np.zeros_like(slopes[i]) if gradient is None else gradient.numpy()
            where = f"operand {i}, {form.__name__}, upstream {upstream_form.__name__}"
            np.testing.assert_allclose(got, slopes[i], 1e-6, 1e-7, err_msg=where, strict=True)


BYTES = np.arange(-11, 13, dtype="i1").reshape(6, 4)
ZEROS, ZERO = np.ones((6, 1), "i1"), np.ones((), "i1")
# These compute in float32, and are linear in each float operand, so whole steps give their slopes.
QUANTIZED = {
    "dequantize": (lambda s: ops.dequantize(BYTES, s, ZEROS), [(6, 1)]),
    "quantized_matmul": (lambda x, s: ops.quantized_matmul(x, BYTES, s, ZEROS), [(3, 4), (6, 1)]),
    "quantized_conv": (
        lambda s, t: ops.quantized_conv(
            BYTES.reshape(1, 2, 12), BYTES.reshape(6, 2, 2), s, ZEROS, t, ZERO
        ),
        [(6, 1), ()],
    ),
}


@pytest.mark.parametrize("op", QUANTIZED)
def test_a_quantized_operator_has_the_slopes_of_its_floats(op, hybridized):
    function, shapes = QUANTIZED[op]
    inputs = [np.random.default_rng(1).integers(1, 4, shape).astype("f") for shape in shapes]
    operands = [od.array(x) for x in inputs]
    for operand in operands:
        operand.attach_grad()
    with od.record():
        total = Wrapped(function).hybridize(hybridized)(*operands).sum()
    total.backward()
    for x, operand in zip(inputs, operands, strict=True):
        for index in np.ndindex(x.shape):
            x[index] += 1
            slope = function(*map(od.array, inputs)).sum().item() - total.item()
            x[index] -= 1
            assert operand.grad.numpy()[index] == slope


def test_each_case_calls_its_operator():
    for case in CASES:
        with od.explain() as records:
            case.results(*map(od.array, case.solved[0]))
        assert case.op in {record["op"] for record in records}, (case.op, case.label)


def test_every_standard_operator_has_a_gradient_and_a_case():
    sources = {op["name"]: op["gradient"] for op in od.operators() if "." not in op["name"]}
    assert [name for name, source in sources.items() if source == "missing"] == []
    # What only a backward pass calls is never differentiated.
    differentiable = {
        name
        for name, source in sources.items()
        if source != "constant" and not name.endswith("_gradient")
    }
    assert differentiable == {case.op for case in CASES} | set(QUANTIZED)
