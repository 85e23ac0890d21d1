"""A DataLoader's workers neither hang nor outlive their epoch. Each test has its own process."""

import textwrap

import pytest

PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy  # it may start threads
import opdock as od

class Slow:
    def __init__(self, length, seconds=0.001, visit=lambda index: None):
        self.length, self.seconds, self.visit = length, seconds, visit
    def __len__(self):
        return self.length
    def __getitem__(self, index):
        self.visit(index)
        time.sleep(self.seconds)
        return index

def threads():
    return len(os.listdir("/proc/self/task"))

def soon(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.001)

def flat(batches):
    return [index for batch in batches for index in batch.tolist()]

od.set_threads(1)
alone = threads()
"""


@pytest.fixture
def run(run_script):
    return lambda source: run_script(PRELUDE + textwrap.dedent(source))


def test_workers_fetch_ahead_but_only_so_far(run):
    run("""
        seen = []
        epoch = iter(od.DataLoader(Slow(1000, 0, seen.append), 5, workers=2, prefetch=3))
        soon(lambda: len(seen) >= 30)
        next(epoch)
        soon(lambda: len(seen) >= 35)
        del epoch
        assert sorted(seen) == list(range(35))
    """)


def test_workers_make_samples_at_once_unless_those_share_memory(run):
    run("""
        class Meeting(Slow):
            def __getitem__(self, index):
                meeting.wait(30)
                return numpy.array(index)
        meeting = threading.Barrier(2)
        assert flat(od.DataLoader(Meeting(12), workers=2)) == list(range(12))
    """)


def test_workers_end_with_their_loop_however_that_ends(run):
    run("""
        loader = od.DataLoader(Slow(40), 2, workers=3)
        for batch in loader:
            assert threads() == alone + 3
            break
        soon(lambda: threads() == alone)
        kept = iter(loader)
        assert flat(kept) == list(range(40))
        soon(lambda: threads() == alone)
        try:
            list(od.DataLoader(Slow(40, visit=lambda index: 1 / (index - 5)), 2, workers=3))
        except ZeroDivisionError:
            soon(lambda: threads() == alone)
    """)


def test_an_interrupt_waits_for_a_sample_and_not_for_a_batch(run):
    run("""
        def visit(index):
            if index == 3 and dataset.seconds:
                os.kill(os.getpid(), signal.SIGINT)
        dataset = Slow(20_000, 0.05, visit)
        epoch = iter(od.DataLoader(dataset, 10_000, workers=2))
        try:
            next(epoch)
            sys.exit("no interrupt")
        except KeyboardInterrupt:
            soon(lambda: threads() == alone)
        dataset.seconds = 0
        assert flat(epoch) == list(range(20_000))
    """)


def test_the_interpreter_ends_in_the_middle_of_epochs(run):
    run("""
        busy = iter(od.DataLoader(Slow(10**6, 0.05), 10_000, workers=2))
        arrays = iter(od.DataLoader(od.ArrayDataset(od.ones((999, 999))), 9, True, workers=2))
        def train():
            while True:
                assert flat(od.DataLoader(Slow(30), 3, workers=2)) == list(range(30))
        threading.Thread(target=train, daemon=True).start()
        time.sleep(0.1)
    """)


def test_both_sides_of_a_fork_finish_the_epoch(run):
    run("""
        epoch = iter(od.DataLoader(Slow(60), 3, workers=3))
        first = next(epoch)
        child = os.fork()
        assert flat([first, *epoch]) == list(range(60))
        assert child == 0 or os.waitpid(child, 0)[1] == 0
    """)


def test_a_worker_may_collect_its_own_epoch(run):
    run("""
        gc.disable()
        dropped = threading.Event()
        def visit(index):
            dropped.wait()
            gc.collect()
        cycle = [iter(od.DataLoader(Slow(100, visit=visit), workers=2))]
        cycle.append(cycle)
        del cycle
        dropped.set()
        soon(lambda: threads() == alone)
    """)


def test_threads_may_share_an_epoch_and_workers_keep_their_locals(run):
    run("""
        local, opened = threading.local(), []
        def visit(index):
            if not hasattr(local, "file"):
                local.file = opened.append(index)
        epoch = iter(od.DataLoader(Slow(100, visit=visit), 2, workers=2))
        seen = []
        readers = [threading.Thread(target=lambda: seen.extend(flat(epoch))) for _ in range(3)]
        [reader.start() for reader in readers]
        [reader.join() for reader in readers]
        assert sorted(seen) == list(range(100)) and len(opened) <= 2
    """)
