"""Signals reach Python in the middle of a long call. Each test has its own process."""

import textwrap

import pytest

PRELUDE = """
import os, signal, sys, threading
import numpy as np
import opdock as od

class Chain(od.Block):
    def __init__(self):
        self.w = od.eye(512)
    def forward(self, x):
        for _ in range(200):
            x = od.tanh(x @ self.w)
        return x

def kernels():
    return sum(count for name, count in od.counters().items() if name.startswith("calls."))

def with_a_signal(work, number=signal.SIGINT):
    '''It comes once work is some kernels in. Gives the exception, and how many kernels ran.'''
    def send():
        while kernels() < start + 5:
            pass
        os.kill(os.getpid(), number)
    start, sender, caught = kernels(), threading.Thread(target=send), None
    sender.start()
    try:
        work()
    except BaseException as error:
        caught = error
    sender.join()
    return caught, kernels() - start

signal.signal(signal.SIGINT, signal.default_int_handler)
od.set_threads(1)
net, x = Chain().hybridize(), od.ones((512, 512))
"""


@pytest.fixture
def run(run_script):
    return lambda source: run_script(PRELUDE + textwrap.dedent(source))


def test_a_planned_call_stops_and_works_afterwards(run):
    run("""
        expected = net(x).numpy()
        error, count = with_a_signal(lambda: net(x))
        assert type(error) is KeyboardInterrupt and count < 150, (error, count)
        assert np.array_equal(net(x), expected)
    """)


def test_a_backward_pass_stops_and_leaves_no_gradient(run):
    run("""
        with od.record():
            y = net.hybridize(False)(x)
        error, count = with_a_signal(y.backward)
        assert type(error) is KeyboardInterrupt and net.w.grad is None, error
    """)


def test_a_handler_may_use_the_same_block_and_need_not_raise(run):
    run("""
        seen, expected, other = [], net(x).numpy(), net(-x).numpy()
        def handle(*unused):
            seen.append((kernels(), net(-x).numpy()))
        signal.signal(signal.SIGUSR1, handle)
        start, results = kernels(), []
        error, _ = with_a_signal(lambda: results.append(net(x)), signal.SIGUSR1)
        assert error is None and seen[0][0] - start < 150
        assert np.array_equal(results[0], expected) and np.array_equal(seen[0][1], other)
    """)


def test_an_endless_loop_of_brief_kernels_stops_with_the_handlers_exception(run, tmp_path):
    run(f"""
        import onnx, onnx_models
        onnx.save(onnx_models.parse('''model (int64 n, float[1] x) => (float[1] y) {{
            y = Loop(n, , x) <body = o (int64 i, bool go, float[1] a) => (bool on, float[1] b) {{
                on = Identity(go)
                b = Loop(n, , a) <body = p (int64 j, bool g, float[1] c) => (bool h, float[1] d) {{
                    h = Identity(g)
                    d = Add(c, x)
                }}>
            }}>
        }}'''), {str(tmp_path / "loop.onnx")!r})
        model = od.load({str(tmp_path / "loop.onnx")!r}).hybridize(False)
        def give_up(*unused):
            raise TimeoutError
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            model(np.array(1 << 21), od.ones(1))
            sys.exit("it ended")
        except TimeoutError:
            assert model(np.array(2), od.ones(1)).item() == 5
    """)


def test_the_thread_that_forks_is_the_childs_main_one(run):
    run("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        statuses = []
        def fork():
            net(x)
            if os.fork() == 0:
                error, count = with_a_signal(lambda: net(x))
                os._exit(type(error) is not KeyboardInterrupt or count >= 150)
            statuses.append(os.wait()[1])
        thread = threading.Thread(target=fork)
        thread.start()
        thread.join()
        assert statuses == [0]
    """)
