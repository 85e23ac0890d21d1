"""Each standard operator, exported to ONNX."""

import itertools

import numpy as np
import pytest
from exporting import Exported, Function, round_trip
from test_gradient_rules import CASES as FLOAT_CASES

import opdock as od
from opdock import ops

REFUSED = {"nonzero": [(3,)], "non_max_suppression": [(1, 3, 4), (1, 2, 3), (), (), ()]}
RANDOM = "random_like", "normal_like"
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]
SPECIAL = np.array([0, -0.0, 1, -1, 2.5, -3.5, 1e-12, -1e-12, np.inf, -np.inf, np.nan], "f4")

UNARY = """negative abs sign relu floor ceil round trunc square sqrt exp isnan isinf isfinite
    logical_not bitwise_invert sum prod mean max min any all argmax argmin cumsum argsort
    transpose""".split()
BINARY = """add subtract multiply divide floor_divide remainder maximum minimum equal not_equal less
    less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift matmul concat""".split()
# ONNX Runtime has no kernel for these, and no wider dtype holds them.
NOT_IN_UINT64 = "floor_divide remainder max min argmax argmin argsort".split()


def sample(shape, dtype="float32", seed=0):
    values = np.random.default_rng(seed).uniform(-9, 9, shape)
    if dtype == "bool":
        return values > 0
    return np.asarray(np.abs(values) if dtype.startswith("u") else values).astype(dtype)


def accepts(function, *operands):
    try:
        function(*operands)
    except TypeError:
        return False
    return True


def case_name(case):
    return f"{case.op}-{case.label}".rstrip("-")


@pytest.mark.parametrize("case", FLOAT_CASES, ids=case_name)
def test_operators_on_floats(case, tmp_path):
    random = np.random.default_rng(0)
    inputs = [
        np.array(random.uniform(low, high, shape), "f4") for shape, low, high in case.operands
    ]
    round_trip(case.results, tmp_path, *inputs)


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_operators_on_every_dtype(name, tmp_path):
    op = getattr(ops, name)
    groups = [
        [sample((3, 3), dtype, seed) for seed in range(1 + (name in BINARY))]
        for dtype in DTYPES
        if dtype != "uint64" or name not in NOT_IN_UINT64
    ]
    groups = [operands for operands in groups if accepts(op, *operands)]
    assert len(groups) >= 8
    round_trip(lambda groups: [op(*operands) for operands in groups], tmp_path, groups)


@pytest.mark.parametrize("dtype", DTYPES)
def test_selection_on_every_dtype(dtype, tmp_path):
    def select(x, y, indices):
        updated = od.copy(x)
        updated[1:, ::-2] = y[0, :2]
        reductions = "none", "add", "multiply", "max", "min"
        return [
            updated,
            od.where(y, x, y),
            od.pad(x, 1),
            od.broadcast_to(x[:1], (2, 4)),
            ops.gather(x, indices, axis=1),
            *(ops.scatter(x, indices, y[:, 1:], axis=1, reduction=how) for how in reductions),
        ]

    indices = np.array([2, -1, 2], "int8")
    round_trip(select, tmp_path, sample((3, 4), dtype), sample((3, 4), dtype, 1), indices)


def test_promotion_is_written_as_casts(tmp_path):
    def mixed(values):
        pairs = itertools.combinations(values, 2)
        return [a * b + 1 for a, b in pairs] + [x / 2.5 for x in values]

    round_trip(mixed, tmp_path, [sample((5,), dtype) for dtype in DTYPES if dtype != "uint64"])


def test_casts_between_all_dtypes(tmp_path):
    def casts(values):
        return [x.astype(dtype) for x in values for dtype in DTYPES]

    round_trip(casts, tmp_path, [np.abs(sample((5,), dtype)) for dtype in DTYPES])


def test_bfloat16_is_computed_in_float32_and_rounded_at_each_step(tmp_path):
    def coarse(x):
        y = od.broadcast_to(x.astype(od.bfloat16), (2, 7))
        return (y * y + y).astype("float32")

    round_trip(coarse, tmp_path, sample((7,)))


@pytest.mark.parametrize("name", "expm1 log1p sign round isinf isnan argsort sort".split())
def test_special_values(name, tmp_path):
    op = getattr(ops, name)
    exported = round_trip(lambda x: op(x), tmp_path, SPECIAL)
    np.testing.assert_allclose(exported.run(SPECIAL)[0], op(SPECIAL).numpy(), 1e-5, 0)


@pytest.mark.parametrize("name", "atan2 remainder floor_divide maximum minimum".split())
def test_pairs_of_special_values(name, tmp_path):
    op = getattr(ops, name)
    operands = SPECIAL[:, None], SPECIAL[None]
    exported = round_trip(lambda a, b: op(a, b), tmp_path, *operands)
    np.testing.assert_allclose(exported.run(*operands)[0], op(*operands).numpy(), 1e-5, 0)


def test_integers_at_their_edges(tmp_path):
    def edges(a, b):
        return a // b, a % b, a << b, a >> b, a ** (b % 2)

    a = np.array([-(2**53), -7, 0, 7, 2**53])[:, None]
    round_trip(edges, tmp_path, a, np.array([[-2, -1, 0, 1, 3, 63, 64, 200]]))


def test_ties_keep_their_order(tmp_path):
    def orders(x):
        return [ops.argsort(x, axis=axis, descending=down) for axis in (0, 1) for down in (0, 1)]

    x = np.round(sample((40, 50)) / 4)
    round_trip(lambda x: [*orders(x), *orders(x > 0), ops.argmax(x, axes=(1,))], tmp_path, x)


@pytest.mark.parametrize("axes", [(), (1,), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_extremes_over_several_axes(axes, keepdims, tmp_path):
    round_trip(lambda x: ops.argmin(x, axes=axes, keepdims=keepdims), tmp_path, sample((2, 3, 4)))


def test_slices_that_go_backward(tmp_path):
    bounds = None, -9, -2, 0, 3, 9, 2**63 - 1
    pairs = list(itertools.product(bounds, bounds))
    round_trip(lambda x: [x[:, begin:end:-2] for begin, end in pairs], tmp_path, sample((2, 5)))


@pytest.mark.parametrize("extent", [7, 8])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pooling_geometries(extent, ceil_mode, tmp_path):
    def pools(x):
        results = []
        for stride, padding in itertools.product((1, 2, 3), ((0,), (1,), (2, 0, 0, 1))):
            sliding = dict(window=(3,), stride=(stride,), padding=padding, ceil_mode=ceil_mode)
            results += [ops.max_pool(x, **sliding), ops.max_pool(x, dilation=(2,), **sliding)]
            results += [ops.avg_pool(x, count_padding=counts, **sliding) for counts in (0, 1)]
        wide = dict(window=(2,), dilation=(3,), padding=(2,))
        return [*results, ops.max_pool(x, **wide), ops.avg_pool(x, count_padding=True, **wide)]

    round_trip(pools, tmp_path, sample((2, 3, extent, 6)))


def test_convolution_geometries(tmp_path):
    def convolutions(x, w):
        sliding = dict(stride=(2, 3), padding=(1, 0, 2, 1), dilation=(2, 1), groups=2)
        return ops.conv(x, w, **sliding), ops.conv_transpose(x, w, output_padding=(1, 2), **sliding)

    round_trip(convolutions, tmp_path, sample((2, 4, 9, 8)), sample((4, 2, 3, 2)))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("name", "options"), [("lstm", {}), ("gru", {}), ("gru", {"reset_first": True}), ("rnn", {})]
)
def test_a_recurrent_layer_is_one_node_for_any_number_of_steps(name, options, reverse, tmp_path):
    width, states = {"lstm": (16, 2), "gru": (12, 1), "rnn": (4, 1)}[name]
    shapes = [(width, 3), (width, 4), (width,), (width,), *[(2, 4)] * states]
    rest = [sample(shape, seed=seed) / 9 for seed, shape in enumerate(shapes)]

    def layer(*operands):
        return getattr(ops, name)(*operands, reverse=reverse, **options)

    exported = round_trip(layer, tmp_path, sample((5, 2, 3)) / 9, *rest)
    assert exported.types.count(name.upper()) == 1
    exported.check(sample((9, 2, 3)) / 9, *rest)


def test_frames_and_spectra(tmp_path):
    def resynthesis(x):
        spectra = od.rfft(od.unfold(x, 1, 6, 2))
        return spectra, od.irfft(spectra * 2, 6)

    round_trip(resynthesis, tmp_path, sample((2, 15, 3)) / 9)


@pytest.mark.parametrize(
    ("axes", "operands", "is_one_node"),
    [
        ((-1,), [], True),
        ((1, 2), [(3, 4), (3, 4)], True),
        ((2,), [(4,)], True),
        ((1,), [(3, 1)], False),
        ((1, 2), [(4,), (3, 1)], False),
    ],
)
def test_layer_norm(axes, operands, is_one_node, tmp_path):
    def norm(*operands):
        return ops.layer_norm(*operands, axes=axes, epsilon=0.5)

    exported = round_trip(norm, tmp_path, sample((2, 3, 4)), *map(sample, operands))
    assert ("LayerNormalization" in exported.types) == is_one_node


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(approximate, tmp_path):
    exported = round_trip(lambda x: ops.gelu(x, approximate=approximate), tmp_path, sample((3, 9)))
    assert exported.types == ["Gelu"]


@pytest.mark.parametrize("sizes", [(12, 15), (4, 9)])
@pytest.mark.parametrize(
    "coordinates",
    "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric".split(),
)
def test_resize(sizes, coordinates, tmp_path):
    def resized(x, forms):
        return [ops.resize(x, sizes=sizes, coordinates=coordinates, **form) for form in forms]

    x = sample((2, 3, 6, 5))
    smooth = [
        dict(mode="linear"),
        dict(mode="cubic"),
        dict(mode="cubic", cubic_a=-0.5, exclude_outside=True),
    ]
    assert round_trip(resized, tmp_path, x, smooth).types == ["Resize"] * 3
    roundings = "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    nearest = round_trip(
        resized, tmp_path, x, [dict(mode="nearest", rounding=r) for r in roundings]
    )
    assert ("Resize" in nearest.types) == (sizes == (12, 15) and coordinates != "align_corners")
    round_trip(resized, tmp_path, x, [dict(mode="linear", antialias=True)])


@pytest.mark.parametrize("name", RANDOM)
def test_random_numbers_have_their_distribution(name, tmp_path):
    x = np.zeros((200, 100), "f4")
    op = getattr(ops, name)
    drawn = Exported(Function(lambda x: op(x)), tmp_path / "model.onnx", x).run(x)[0]
    moments = (0, 1) if name == "normal_like" else (0.5, 12**-0.5)
    np.testing.assert_allclose((drawn.mean(), drawn.std()), moments, atol=0.05)


@pytest.mark.parametrize(("name", "shapes"), REFUSED.items())
def test_what_cannot_be_exported_is_refused_with_its_reason(name, shapes, tmp_path):
    with pytest.raises(NotImplementedError, match=f"the shape that {name} gives depends on data"):
        Function(getattr(ops, name)).export(tmp_path / "model.onnx", *map(sample, shapes))


def test_an_operator_is_decomposed_for_a_dtype_that_onnx_runtime_lacks(tmp_path):
    assert round_trip(od.tan, tmp_path, sample((3,))).types == ["Tan"]
    exported = round_trip(od.tan, tmp_path, sample((3,), "float64"))
    assert sorted(exported.types) == ["Cos", "Div", "Sin"]


@pytest.mark.parametrize(("name", "dtype"), [("erf", "float64"), ("argmax", "uint64")])
def test_one_that_does_not_decompose_is_refused_for_it(name, dtype, tmp_path):
    block = Function(lambda x: getattr(ops, name)(x))
    with pytest.raises(NotImplementedError, match=f"Function: {name} cannot be .* in {dtype}"):
        block.export(tmp_path / "model.onnx", sample((3,), dtype))


def test_every_standard_operator_is_exported_or_decomposes_or_has_a_reason():
    primitives = {
        op["name"] for op in od.operators() if "." not in op["name"] and not op["decomposes"]
    }
    exported = {*UNARY, *BINARY, *RANDOM, *(case.op for case in FLOAT_CASES)}
    assert primitives - exported == set(REFUSED)
