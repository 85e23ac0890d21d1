# mypy: disable-error-code="import-not-found,import-untyped"
import os
import warnings
from functools import partial

import torch

from racing.peers import torch_resnet
from racing.peers.timing import Statement
from racing.peers.work import (
    MLP_DROPOUT,
    MLP_RATE,
    Array,
    Pairs,
    Trial,
    Trials,
    Work,
    batches,
    changes,
    fed_back,
    grow,
    joined,
    labels_of_epoch,
    outcome,
    run_epoch,
)

VERSION = torch.__version__
LARGE = 1 << 16  # elements; below this, compiled code loses to the cost of its own guards

torch.set_grad_enabled(False)


def tensors(work: Work) -> list[Array]:
    return [torch.from_numpy(array).clone() for array in work.inputs]


def settings(work: Work, function: Array, *arguments: Array) -> Trials:
    yield Trial("eager", partial(function, *arguments))
    kept = torch.empty(work.expected.shape)
    yield Trial("into a kept buffer", partial(function, *arguments, out=kept))
    if work.inputs[0].size >= LARGE:
        torch.compiler.reset()
        yield Trial("compiled", partial(torch.compile(function, dynamic=False), *arguments))


def ring(work: Work) -> Trials:
    x, weight, bias = tensors(work)

    def step(x: Array, weight: Array) -> Array:
        column = torch.conv2d(x, weight, bias, dilation=(1, work.dilation))
        return torch.cat((x, column), 3)[..., 1:]

    torch.compiler.reset()
    for name, function in (("eager", step), ("compiled", torch.compile(step, dynamic=False))):
        yield Trial(name, fed_back(partial(function, weight=weight), x))
    x, weight = (each.contiguous(memory_format=torch.channels_last) for each in (x, weight))
    yield Trial("channels last", fed_back(partial(step, weight=weight), x))


class Identity(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x


def identity(work: Work) -> Trials:
    x = tensors(work)[0]
    traced = torch.jit.trace(Identity(), x)
    for name, block in (("nn.Module", Identity()), ("TorchScript", traced)):
        yield Trial(name, Statement("block(x)", block=block, x=x))


def stack(work: Work) -> Trials:
    return settings(work, torch.stack, tensors(work))


def broadcast(work: Work) -> Trials:
    a, b, dy = tensors(work)
    kept = torch.empty_like(a)
    yield Trial("by hand", lambda: (torch.add(a, b, out=kept), dy, dy.sum()), joined)
    operands = a.detach().requires_grad_(), b.detach().requires_grad_()

    def step() -> Array:
        with torch.enable_grad():
            y = torch.add(*operands)
        return y.detach(), *torch.autograd.grad(y, operands, dy)

    yield Trial("autograd", step, joined)


def reduce(work: Work) -> Trials:
    return settings(work, torch.sum, *tensors(work), work.axes)


def append(work: Work) -> Trials:
    yield Trial("eager", partial(grow, torch.cat, tensors(work)))


def loader(work: Work) -> Trials:
    data = torch.utils.data
    is_arrays = work.dataset == "arrays"
    dataset = data.TensorDataset(*tensors(work)) if is_arrays else Pairs(*work.inputs)

    # OpenMP has bound this thread to one core, and the workers would inherit that.
    cores = os.sched_getaffinity(os.getppid())
    warnings.filterwarnings("ignore", "This DataLoader will create")

    def trial(name: str, workers: int) -> Trial:
        source = data.DataLoader(
            dataset,
            work.batch,
            shuffle=True,
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=lambda _: os.sched_setaffinity(0, cores),
            multiprocessing_context="fork" if workers else None,
        )
        return Trial(name, partial(run_epoch, source), lambda _: labels_of_epoch(work, source))

    yield trial("DataLoader", 0)
    yield trial("DataLoader with workers", work.threads)


def tiny(work: Work) -> Trials:
    a, b = tensors(work)
    yield from settings(work, torch.add, a, b)
    yield Trial("a + b", Statement("a + b", a=a, b=b))


def mlp(work: Work) -> Trials:
    x, labels, *start = tensors(work)

    def trial(name: str, fused: bool, compiled: bool) -> Trial:
        layers = []
        for weight in start[::2]:
            dense = torch.nn.Linear(weight.shape[1], weight.shape[0])
            layers += [dense, torch.nn.ReLU(), torch.nn.Dropout(MLP_DROPOUT)]
        net = torch.nn.Sequential(*layers[:-2])
        for parameter, value in zip(net.parameters(), start, strict=True):
            parameter.copy_(value)
        optimizer = torch.optim.SGD(net.parameters(), lr=MLP_RATE, fused=fused)
        forward = torch.compile(net, dynamic=False) if compiled else net

        def step(x: Array, labels: Array) -> None:
            optimizer.zero_grad()
            with torch.enable_grad():
                torch.nn.functional.cross_entropy(forward(x), labels).backward()
            optimizer.step()

        net.eval()
        step(x, labels)
        step(x, labels)
        result = changes([each.detach() for each in net.parameters()], work.inputs[2:])
        net.train()
        data = batches(work, torch.tensor)
        return Trial(name, lambda: step(*next(data)), lambda _: result)

    yield trial("eager", False, False)
    yield trial("fused optimizer", True, False)
    torch.compiler.reset()
    yield trial("compiled", True, True)


def train(work: Work) -> Trials:
    images, labels, start = work.inputs

    def trial(setting: str, layout: torch.memory_format) -> Trial:
        net = torch_resnet.resnet18(images.shape[1])
        net.load_state_dict({name: torch.from_numpy(value) for name, value in start.items()})
        x = torch.from_numpy(images).contiguous(memory_format=layout)
        step = torch_resnet.training_step(net.to(memory_format=layout), x, torch.from_numpy(labels))
        return Trial(setting, step, lambda loss: outcome(loss, start, torch_resnet.state_of(net)))

    yield trial("eager", torch.contiguous_format)
    yield trial("channels last", torch.channels_last)
