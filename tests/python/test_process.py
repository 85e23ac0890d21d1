"""Threads, forks, worker processes and the interpreter's end."""

import gc
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdock as od


class Square(od.Block):
    def forward(self, x, *others):
        return x @ x


def test_importing_starts_nothing(run_script):
    run_script("""
        import sys, opdock
        assert "numpy" not in sys.modules
        assert "reference.so" not in open("/proc/self/maps").read()
    """)


def test_a_runtime_works_with_little_address_space(run_script):
    run_script("""
        import resource, signal, numpy, opdock as od
        signal.alarm(120)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (120 << 20),) * 2)
        od.configure(text='dispatch.threads = 1\\n[[rule]]\\nop = "matmul"\\nbackend = "reference"')
        x = od.ones((300, 300))
        assert (x @ x).min().item() == 300
    """)


def test_onednn_without_address_space_is_an_error(run_script):
    run_script("""
        import resource, pytest, opdock as od
        od.configure(text='[[rule]]\\nop = "conv"\\nbackend = "onednn"')
        x, weight = od.ones((1, 16, 8, 8)), od.ones((16, 16, 3, 3))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        usual = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + (32 << 20), usual[1]))
        with pytest.raises(MemoryError, match="address space"):
            od.conv(x, weight)
        resource.setrlimit(resource.RLIMIT_AS, usual)
        assert od.conv(x, weight).min().item() == 144
    """)


def other_thread_runs_during(work):
    """With a switch interval this long, another thread runs only if the lock is let go."""
    go, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    interval = sys.getswitchinterval()
    work()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.set()
        for _ in range(300):
            work()
            if ran:
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_the_lock_is_let_go_for_long_work_only(hybridized):
    net = Square().hybridize(hybridized)
    large, small = od.array(np.ones((512, 512), np.float32)), od.array([[1.0]])
    assert other_thread_runs_during(lambda: net(large))
    assert not other_thread_runs_during(lambda: net(small))


def test_threads_share_blocks_and_tensors(hybridized):
    net = Square().hybridize(hybridized)
    total = od.array(np.zeros(1 << 18, np.float32))

    def work(i):
        nonlocal total
        total += 1
        assert total[:].shape == (1 << 18,)
        return net(np.full((96, 96), i, np.float32)).numpy()[0, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(64))) == [96 * i * i for i in range(64)]
    assert set(total.numpy()) == {64}


def test_threads_draw_their_own_random_numbers():
    draws = []
    for _ in range(2):
        thread = threading.Thread(target=lambda: draws.append(od.ops.random_like([0.0]).numpy()))
        thread.start()
        thread.join()
    assert draws[0] != draws[1]


def test_calls_leak_nothing():
    net, array = Square(), np.ones((2, 2), np.float32)

    def work():
        for _ in range(500):
            x = net(array, "text", [1.5, {"a": None}], object())
            x[0] = array[1]
            np.from_dlpack(x + array)
            try:
                net(array[0, :1], 2**70) + [1, 2] + [1, 2, 3]
            except ValueError:
                pass
        gc.collect()
        sys._clear_type_cache()  # it keeps up to 4096 names of attributes, by their addresses
        return tracemalloc.get_traced_memory()[0], od.counters()["bytes_in_use"]

    tracemalloc.start()
    try:
        first, second = work(), work()
    finally:
        tracemalloc.stop()
    assert second[0] - first[0] < 4000 and second[1] == first[1]


def test_a_forked_child_runs_a_prepared_convolution_while_a_thread_is_busy(run_script):
    run_script("""
        import os, threading, warnings, numpy as np, opdock as od
        warnings.simplefilter("ignore", DeprecationWarning)
        od.set_threads(2)
        x, w = (od.array(np.ones(s, np.float32)) for s in [(1, 32, 64, 64), (32, 32, 3, 3)])
        od.ops.conv(x, w)
        done = threading.Event()
        def busy():
            while not done.is_set():
                od.ops.conv(x, w)
        thread = threading.Thread(target=busy)
        thread.start()
        for _ in range(5):
            if os.fork() == 0:
                os._exit(int(abs(od.ops.conv(x, w).numpy() - 288).max() > 1e-2))
            assert os.wait()[1] == 0
        done.set()
    """)


def test_the_interpreter_ends_cleanly_with_everything_alive(run_script):
    run_script("""
        import threading, numpy as np, opdock as od
        class Net(od.Block):
            def forward(self, x):
                sum(range(1000))
                return x @ x
        net = Net()
        net.cycle = [lambda: net]
        x = od.from_dlpack(np.ones((256, 256), np.float32))
        back = np.from_dlpack(od.array([1.0]))
        started = threading.Barrier(3)
        def spin(work):
            started.wait()
            while True:
                work()
        for work in (lambda: net(x), lambda: x @ x):
            threading.Thread(target=spin, args=(work,), daemon=True).start()
        started.wait()
        net(x)
    """)


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_shared_tensors_cross_to_workers_without_a_copy(run_script, start):
    run_script(f"""
        import multiprocessing, numpy as np, opdock as od

        def mark(tensor, value):
            assert tensor.device == "cpu_shared"
            np.from_dlpack(tensor[:1])[0] = value  # a reversed view would be exported as a copy
            return (tensor + 1).to(device="cpu_shared"), tensor * 2

        if __name__ == "__main__":
            context = multiprocessing.get_context({start!r})
            x = od.array([0, 0, 0, 0], device="cpu_shared")
            with context.Pool(1) as pool:
                shared, plain = pool.apply(mark, (x[::-2], 5))
            worker = context.Process(target=mark, args=(x[1:], 7))
            worker.start()
            worker.join()
            assert x.numpy().tolist() == [0, 7, 0, 5]
            assert (shared.numpy().tolist(), plain.numpy().tolist()) == ([6, 1], [10, 0])
    """)
