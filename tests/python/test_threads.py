"""Results and thread counts under the settings that launchers and hosts give OpenMP."""

import os

import numpy as np
import pytest

TRAINING = """
import numpy as np
import opdock as od
from opdock import nn

od.configure(text='''{policy}''')
od.set_threads({threads})
net = nn.Sequential(nn.Conv2d(16, 3), nn.BatchNorm(), nn.Conv2d(16, 3)).hybridize({hybridized})
random = np.random.default_rng(0)
x = od.array(random.standard_normal((8, 3, 56, 56), dtype=np.float32))
with od.record():
    loss = od.square(net(x)).mean()
loss.backward()
print(*net[0].weight.grad.numpy().ravel(), *net[2].weight.grad.numpy().ravel())
"""


@pytest.mark.parametrize("pool", ["pool", "openmp"])
@pytest.mark.parametrize("isa", ["ALL", "AVX2"])
def test_fewer_threads_than_planned_give_the_same_gradients(
    pool, isa, hybridized, run_script, monkeypatch
):
    def gradients(policy, threads):
        script = TRAINING.format(policy=policy, threads=threads, hybridized=hybridized)
        return np.float32(run_script(script).split())

    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", isa)
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    expected = gradients('plugins.disable = ["onednn"]', 1)
    got = gradients(f'dispatch = {{prefer = ["onednn"], pool = "{pool}"}}', 2)
    np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())


WORKERS = """
import os
import opdock as od

for _ in range(3):
    od.ones((512, 512)) @ od.ones((512, 512))
for task in os.listdir("/proc/self/task"):
    if open(f"/proc/self/task/{task}/comm").read() == "opdock\\n":
        print(len(os.sched_getaffinity(int(task))))
"""


def test_omp_num_threads_limits_the_pool(run_script, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert run_script(WORKERS) == ""


def test_openmp_pinning_the_main_thread_leaves_the_pool_its_cores(run_script, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    unpinned = run_script(WORKERS).split()
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    assert run_script(WORKERS).split() == [str(len(os.sched_getaffinity(0)))] * len(unpinned)
