import json

import numpy as np
import pytest

import opdock as od


def test_errors_are_pythons_own_kinds():
    x = od.array([[1.0, 2.0]])
    with pytest.raises(ValueError, match=r"add: .*\(3\)"):
        x + [1, 2, 3]
    with pytest.raises(TypeError, match="unsupported operand"):
        x + "text"
    with pytest.raises(TypeError, match='attribute "axes" takes a list of integers'):
        od.ops.sum(x, axes=[0.5])
    with pytest.raises(IndexError, match="index 2 is outside axis 1"):
        x[0, 2]
    with pytest.raises(OverflowError, match="300 does not fit uint8"):
        od.array([1], "uint8") + 300
    with pytest.raises(MemoryError):
        od.ops.copy(od.ops.broadcast_to(x, shape=(2**52, 2)))
    with pytest.raises(ValueError, match="cpu_pinned"):
        x.to(device="cpu_pined")


def test_a_failed_write_leaves_the_tensor():
    x = od.array([1.0, 2.0])
    with pytest.raises(ValueError):
        x += [1, 2, 3]
    assert x.numpy().tolist() == [1, 2]


def test_a_sole_owner_writes_in_place(counted):
    x = od.array(np.zeros((4, 4), np.float32))
    storage = x.storage_id
    x += 1
    x[1, ::2] = [5, 6]
    x[2:] *= 3
    assert x.storage_id == storage and x.numpy()[1:3].tolist() == [[5, 1, 6, 1], [3] * 4]


def test_an_operator_may_give_several_results():
    for sizes in ([1, 2], [1, 1, 1]):
        assert [part.size for part in od.ops.split(od.array([1, 2, 3]), sizes=sizes)] == sizes


def test_a_policy_steers_and_a_bad_one_changes_nothing(policy, counted):
    policy('[[rule]]\nop = "add"\nbackend = "reference"')
    with pytest.raises(ValueError, match='did you mean "prefer"'):
        policy("[dispatch]\nprefered = []")
    with od.explain() as outer:
        x = od.array([1.0]) + 1
        with od.explain() as inner:
            x * 2
    assert [(r["op"], r["backend"]) for r in outer] == [("add", "reference"), ("multiply", "simd")]
    assert inner == outer[1:] and counted("calls.reference") == 1


def test_warnings_are_pythons(policy):
    with pytest.warns(RuntimeWarning, match="absent"):
        policy('[dispatch]\nprefer = ["absent"]')


def test_a_profile_reports_and_writes_a_trace(tmp_path):
    x = od.array([1.0])
    with pytest.raises(KeyError), od.profile():
        raise KeyError
    with od.profile(tmp_path / "trace.json") as report:
        x + x
    assert [(row["op"], row["count"]) for row in report["operators"]] == [("add", 1)]
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][0]["name"] == "add"


def test_training_mode_and_seeds():
    drop, x = od.blocks.nn.Dropout(), od.array([1.0] * 64)
    masks = []
    for seed in (1, 1, 2):
        od.seed(seed)
        with od.training():
            masks.append(drop(x).numpy().tolist())
    assert masks[0] == masks[1] != masks[2] and drop(x).numpy().all()


def test_a_plugins_operators_and_blocks_appear(build, run_script):
    plugin = build / "test-plugins/acme.so"
    output = run_script(f"""
        import opdock as od
        assert not hasattr(od.ops, "acme")
        od.load_plugin({str(plugin)!r})
        x = od.array([[3.0, 3.0]])
        print(od.ops.acme.rms_norm(x, [2.0, 4.0], eps=1e-12).numpy().tolist())
        block = od.blocks.acme.RmsNorm(features=2, eps=1e-12)
        print(block(x).numpy().tolist(), block.gain.shape, dir(od.ops.acme))
        print(od.ops.acme.rms_norm.__doc__)
    """)
    assert output.startswith(
        "[[2.0, 4.0]]\n[[1.0, 1.0]] (2,) ['rms_norm']\nacme.rms_norm(*operands, eps="
    )


def test_a_misspelled_operator_gets_a_hint():
    with pytest.raises(AttributeError, match='did you mean "concat"'):
        od.ops.concatt()
