"""A copy or a pickle of a block is the same network."""

import copy
import pickle

import numpy as np
import pytest

import opdock as od
from opdock import nn

X = od.ones((1, 2))


@pytest.fixture(params=[copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def clone(request):
    return request.param


def dense(value, size=2):
    return nn.Dense(size, in_features=2, bias=False, weight_init=value)


def step(net):
    with od.record():
        y = net(X)
    y.backward()
    od.Trainer(net, "sgd", lr=0.125).step()


@pytest.mark.parametrize("mode", ["replace", "accumulate"])
def test_ties_and_shared_children_stay(clone, mode, hybridized):
    shared, tied = dense(1), dense(0)
    tied.weight = shared.weight
    net = nn.Sequential(shared, nn.Sequential(tied), shared, dense(1)).attach_grad(mode=mode)
    twin = clone(net.hybridize(hybridized))
    step(twin)
    assert twin[0] is twin[2] and shared.weight.tolist() == [[1, 1], [1, 1]]
    assert twin[0].weight.storage_id == twin[1][0].weight.storage_id
    step(net)
    assert twin(X).tolist() == net(X).tolist()
    assert twin[3].weight.tolist() != twin[0].weight.tolist()


def test_parameters_that_are_only_equal_stay_apart(clone):
    net, start = nn.Sequential(dense(0), dense(0)), od.ones((2, 2))
    net[0].weight = net[1].weight = start
    twin = clone(net)
    step(twin)
    assert twin[0].weight.storage_id != twin[1].weight.storage_id


@pytest.fixture(params=[2, 1 << 20], ids=["small", "large"])
def write(request, tmp_path):
    def write(activation):
        nn.Sequential(dense(-1, request.param), activation).export(tmp_path / "model.onnx", X)
        return tmp_path / "model.onnx"

    return write


def test_a_copy_of_a_model_does_not_read_the_file(write):
    path = write(nn.ReLU())
    model = od.load(path)
    write(nn.Tanh())
    twin = copy.deepcopy(copy.deepcopy(model))
    path.unlink()
    assert twin(X).max().item() == copy.copy(model)(X).max().item() == 0
    twin.child("0").weight *= -1
    assert (twin(X).max().item(), model(X).max().item()) == (2, 0)
    assert twin.inputs == model.inputs


def test_a_pickle_of_a_model_notices_another_file(write):
    path = write(nn.ReLU())
    first, second = od.load(path), od.load(path)
    pickled = pickle.dumps(first)
    write(nn.Tanh())
    with pytest.raises(ValueError, match="is not the file that the pickled model"):
        pickle.loads(pickled)
    with pytest.raises(ValueError, match="is not the file|has changed"):
        pickle.loads(pickle.dumps(copy.deepcopy(second)))
    write(nn.ReLU())
    np.testing.assert_array_equal(pickle.loads(pickled)(X), first(X))


def test_a_part_of_a_model_stays_shared_with_it(clone, tmp_path):
    nn.Sequential(dense(1)).export(tmp_path / "model.onnx", X)
    net = od.Block()
    net.model = od.load(tmp_path / "model.onnx")
    net.part = net.model.child("0")
    twin = clone(net)
    assert twin.part is twin.model.child("0") is not net.part


def test_what_a_model_was_loaded_as_cannot_be_assigned(tmp_path):
    dense(1).export(tmp_path / "model.onnx", X)
    model = od.load(tmp_path / "model.onnx")
    for name in "path", "inputs", "outputs", "forward":
        with pytest.raises(AttributeError, match=f"{name} of a .* cannot be"):
            setattr(model, name, None)


def test_a_tie_outlasts_freezing_and_loading_while_frozen():
    net = nn.Sequential(dense(1), dense(0))
    net[1].weight = net[0].weight
    net.freeze()
    net.set_parameters(net.parameters())
    step(net.attach_grad())
    assert net[0].weight.storage_id == net[1].weight.storage_id


def test_loading_one_tensor_into_two_frozen_parameters_does_not_tie_them():
    net, start = nn.Sequential(dense(0), dense(0)).freeze(), od.ones((2, 2))
    net.set_parameters(net.parameters() | {"0.weight": start, "1.weight": start})
    step(net.attach_grad())
    assert net[0].weight.storage_id != net[1].weight.storage_id
