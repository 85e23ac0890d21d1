"""Calls whose shapes never repeat leave memory flat."""

import pytest

# It prints how far the heap in use and the resident size rose over the second half of the calls.
SCRIPT = """
import ctypes, warnings
import opdock as od

class Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]

libc = ctypes.CDLL(None)
libc.mallinfo2.restype = Heap

def heap_in_use():
    if count := getattr(libc, "__sanitizer_get_current_allocated_bytes", None):
        count.restype = ctypes.c_size_t
        return count()
    heap = libc.mallinfo2().counts
    return heap[4] + heap[7]

def memory():
    od.trim()  # freed buffers have a bound, and a test, of their own
    pages = int(open("/proc/self/statm").read().split()[1])
    return heap_in_use(), pages * 4096

class Net(od.Block):
    def forward(self, x):
        return od.relu(x * (self.gain + 1) + x.shape[0])

warnings.simplefilter("ignore")
od.configure(text='dispatch.threads = 1\\n{policy}')
net = Net()
net.gain = od.ones(1)
net.hybridize()
data = od.ones((64, 64, 64))
weight = od.ones((64, 2))
for i in range(100_000):
    if i == 50_000:
        before = memory()
    n = i * 7919 % 48**3  # large and small ones in each half
    x = data[: 1 + n // 48**2, : 1 + n // 48 % 48, : 1 + n % 48]
    {work}
print(*(now - then for now, then in zip(memory(), before)), od.counters()["{counter}"])
"""


@pytest.mark.parametrize(
    ("backend", "op", "work"),
    [("simd", "relu", "od.relu(x)"), ("onednn", "matmul", "x @ weight[: x.shape[2]]")],
)
def test_eager_calls(run_script, backend, op, work):
    policy = f'rule = [{{op = "{op}", backend = "{backend}"}}]'
    script = SCRIPT.format(policy=policy, work=work, counter="dispatches")
    heap, resident, dispatches = map(int, run_script(script).split())
    assert dispatches >= 100_000
    assert heap < 1 << 20
    assert resident < 32 << 20


def test_hybridized_calls(run_script):
    script = SCRIPT.format(policy="", work="net(x)", counter="traces")
    heap, resident, traces = map(int, run_script(script).split())
    assert traces > 300
    assert heap < 1 << 20
    assert resident < 32 << 20


LENGTHS = """
import re
import opdock as od

def mebibytes(key):
    return int(re.findall(key + r":\\s*(\\d+)", open("/proc/self/status").read())[0]) >> 10

od.configure(text='{policy}')
net = od.nn.Conv1d(16, 3).hybridize({hybridized})
net(od.ones((1, 1, 15999)))
before = mebibytes("VmRSS")
for length in [300_000, *range(16000, 16020)]:
    net(od.ones((1, 1, length)))
peak = mebibytes("VmHWM")
od.trim()
print(peak - before, mebibytes("VmRSS") - before)
"""


@pytest.mark.parametrize("policy", ["", 'dispatch.prefer = ["onednn"]'])
def test_a_new_length_takes_memory_of_the_order_of_its_operands(measure_memory, policy, hybridized):
    script = LENGTHS.format(policy=policy, hybridized=hybridized)
    peak, kept = map(int, measure_memory(script).split())
    assert peak < 128  # the longest result has 18 MiB
    assert kept < 64
