"""Several processes under mpirun."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import opdock as od

PACKAGES = Path(od.__file__).absolute().parents[1]
PRELUDE = """
import sys
import numpy as np
import pytest
import opdock as od
from opdock import nn
rank, size = od.world()
"""


@pytest.fixture
def run_ranks(tmp_path):
    """Runs a script in so many processes, which must all succeed."""
    if not shutil.which("mpirun") or "mpi" not in [plugin["name"] for plugin in od.plugins()]:
        pytest.skip("Open MPI is missing")

    def run(count, source):
        script = tmp_path / "script.py"
        script.write_text(PRELUDE + textwrap.dedent(source))
        launcher = ["mpirun", "-n", str(count), "--oversubscribe", "--bind-to", "none"]
        launcher += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--timeout", "100"]
        launcher += ["--mca", "btl_vader_single_copy_mechanism", "none"]
        launcher += ["--mca", "oob_tcp_if_include", "lo", "--mca", "mpi_yield_when_idle", "1"]
        launcher += ["--allow-run-as-root"] if os.geteuid() == 0 else []
        done = subprocess.run(
            [*(launcher if count > 1 else []), sys.executable, script],
            cwd=tmp_path,
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(PACKAGES)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_alone_it_is_a_world_of_one_and_loads_no_mpi(run_script):
    run_script("""
        import opdock as od
        assert od.world() == (0, 1)
        assert od.all_reduce([1.0, 2.0], "mean").tolist() == [1, 2]
        assert od.broadcast_from([3]).tolist() == [3]
        assert "libmpi" not in open("/proc/self/maps").read()
    """)
    with pytest.raises(IndexError, match="the root is 1, but the world has ranks 0 to 0"):
        od.broadcast_from([1], root=1)


def test_two_ranks_match_one_process_on_the_joined_batch(run_ranks, tmp_path):
    script = """
        random = np.random.default_rng(0)
        batches, labels = random.normal(size=(6, 16, 500)), random.integers(3, size=(6, 16))
        for optimizer, settings in (("sgd", {"momentum": 0.9}), ("adamw", {})):
            od.seed(rank)
            net = nn.Sequential(
                nn.Dense(300, in_features=500, dtype="float64"),
                nn.Tanh(),
                nn.Dense(3, in_features=300, dtype="float64"),
            ).hybridize(optimizer == "sgd")
            trainer = od.Trainer(net, optimizer, lr=0.01, **settings)
            for x, y in zip(batches, labels):
                with od.record():
                    loss = od.cross_entropy(net(od.array(x[rank::size])), y[rank::size])
                loss.backward()
                calls = od.counters().get("calls.mpi", 0)
                trainer.step()
                assert od.counters().get("calls.mpi", 0) - calls == (2 if size > 1 else 0)
            net.save_parameters(f"{optimizer}-{rank}-of-{size}")
    """
    run_ranks(1, script)
    run_ranks(2, script)
    for optimizer in ("sgd", "adamw"):
        alone, first, second = (
            od.load_tensors(tmp_path / f"{optimizer}-{place}")
            for place in ("0-of-1", "0-of-2", "1-of-2")
        )
        assert len(alone) == 4
        for name, expected in alone.items():
            np.testing.assert_array_equal(first[name].numpy(), second[name].numpy())
            np.testing.assert_allclose(first[name].numpy(), expected.numpy(), atol=1e-9)


def test_the_operators_and_their_gradients(run_ranks):
    run_ranks(
        3,
        """
        for dtype in ("float32", "float16", "bfloat16", "int8", "uint64"):
            x = od.array([[rank, 5 - rank], [1, 2]], dtype=dtype).T
            assert od.all_reduce(x).tolist() == [[3, 3], [12, 6]]
            assert od.all_reduce(x, "max").tolist() == [[2, 1], [5, 2]]
            assert od.all_reduce(x, "min").dtype == x.dtype
            assert od.broadcast_from(x, root=2).tolist() == [[2, 1], [3, 2]]
        parts = [od.full(n, rank, dtype=t) for n in (0, 3, 300_000, 5) for t in (np.float32, float)]
        for part, mean in zip(parts, od.ops.all_reduce(*parts, reduction="mean")):
            assert mean.shape == part.shape and bool(od.all(mean == 1))

        class Both(od.Block):
            def forward(self, x):
                return od.all_reduce(x * x, "mean") + od.broadcast_from(x, root=1)

        for hybridized in (False, True):
            x = od.array([rank + 1.0])
            x.attach_grad()
            with od.record():
                y = Both().hybridize(hybridized)(x) * (rank + 1)
            y.backward()
            assert float(x.grad[0]) == pytest.approx(4 * (rank + 1) + (6 if rank == 1 else 0))
        """,
    )


@pytest.mark.parametrize("count", [2, 3])
def test_integers_wrap_and_nan_is_kept_at_any_length(run_ranks, count):
    run_ranks(
        count,
        """
        random = np.random.default_rng(0)
        names = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
        for length in 1, 67, 5003:
            for name in names:
                limits = np.iinfo(name)
                every = random.integers(limits.min, limits.max, (size, length), name, endpoint=True)
                for how in "sum", "max", "min":
                    expected = getattr(every, how)(0).astype(name)
                    np.testing.assert_array_equal(od.all_reduce(every[rank], how).numpy(), expected)
            every = random.choice([np.nan, -np.inf, -2, -0.0, 0.0, 1, 4], (size, length))
            for name in "float16", "bfloat16", "float32", "float64":
                for how in "sum", "mean", "max", "min":
                    got = od.all_reduce(od.array(every[rank], dtype=name), how)
                    expected = od.array(getattr(every, how)(0), dtype=name).astype("float64")
                    np.testing.assert_array_equal(got.astype("float64").numpy(), expected.numpy())
        zeros = od.full(67, -0.0 if rank else 0.0)
        assert not np.signbit(od.all_reduce(zeros, "max").numpy()).any()
        assert np.signbit(od.all_reduce(zeros, "min").numpy()).all()
        """,
    )


def test_ranks_that_disagree_get_errors_and_can_go_on(run_ranks):
    run_ranks(
        2,
        r"""
        with pytest.raises(ValueError, match=r"rank 0 has float32 \(2, 3\).* rank 1 .* \(3, 2\)"):
            od.all_reduce(od.zeros((2 + rank, 3 - rank)))
        with pytest.raises(ValueError, match="rank 0 calls all_reduce.* rank 1 calls broadcast"):
            (od.all_reduce, od.broadcast_from)[rank](od.zeros(1))
        with pytest.raises(ValueError, match=r"cannot share their parameters.*\(4, 2\).*\(5, 2\)"):
            od.Trainer(nn.Dense(4 + rank, in_features=2), "sgd")

        net = od.Block()
        net.common, net.rare = od.full(2, float(rank)), od.full(2, float(rank))
        trainer = od.Trainer(net, "sgd", lr=1)
        trainer.save(f"start-{rank}")
        net.common.grad = od.full(2, 1.0 + rank)
        if rank == 1:
            net.rare.grad = od.ones(2)
        trainer.step()
        assert (net.common.tolist(), net.rare.tolist()) == ([-1.5, -1.5], [-0.5, -0.5])

        if rank == 0:
            trainer.load("start-0")
        with pytest.raises(ValueError, match="one rank has taken 0 steps and another 1"):
            trainer.step()
        for _ in range(2 * rank):
            with pytest.raises(RuntimeError, match="rank 0 has ended"):
                od.all_reduce(od.zeros(1))
        """,
    )


def test_a_host_may_initialize_and_finalize_mpi_itself(run_ranks):
    run_ranks(
        2,
        """
        import ctypes
        from concurrent.futures import ThreadPoolExecutor
        mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
        assert mpi.MPI_Init(None, None) == 0
        assert od.all_reduce([rank + 1]).tolist() == [3]
        with pytest.raises(RuntimeError, match="for its main thread only"):
            ThreadPoolExecutor().submit(od.all_reduce, [1]).result()
        assert mpi.MPI_Finalize() == 0
        with pytest.raises(RuntimeError, match="the host has finalized MPI"):
            od.all_reduce([1])
        """,
    )


def test_a_first_step_uses_only_gradients_of_the_weights_that_the_ranks_share(run_ranks):
    run_ranks(
        2,
        """
        for start, expected in ((1 + rank, 1 - 0.25 * 2), (1, 1 - 0.25 * (2 + 8) / 2)):
            net = nn.Dense(1, bias=False, weight_init=start)
            trainer = od.Trainer(net, "sgd", lr=0.25)
            with od.record():
                loss = od.square(net(od.array([[1.0 + rank]])))
            loss.backward()
            trainer.step()
            assert net.weight.item() == expected
        """,
    )
