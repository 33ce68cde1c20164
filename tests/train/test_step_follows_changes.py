"""After any change to what its loss reads, a compiled step still gives what the eager step would."""

import array
import collections
import contextvars
import copy
import dataclasses
import functools
import itertools
import logging
import math
import os
import random
import sys
import types
from unittest import mock

import numpy as np
import pytest

import ebb
from ebb import nn
from ebb._compiling.step import _Trace

GAIN = 1.0


@dataclasses.dataclass(slots=True)
class Settings:
    weight: float = 1.0
    unread: int = 0


class Head(nn.Module):
    slope = 1.0

    def __init__(self):
        super().__init__()
        self.linear, self.mask, self.doubles = nn.Linear(8, 2), ebb.ones(2), False

    def forward(self, x):
        self.latest = y = self.linear(x) * self.mask * self.slope
        return y + y if self.doubles else y


def scaled(x, factor):
    return x * factor * GAIN


def setting(compiled):
    """A step, and everything that its loss reads."""
    ebb.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.0), nn.LeakyReLU(0.1), Head())
    s = types.SimpleNamespace(net=net, settings=Settings(), extra={"shift": 0.0}, terms=[])
    s.teacher = copy.deepcopy(net).requires_grad_(False)
    s.scale, s.power, s.table, s.array = ebb.ones(()), ebb.tensor(2.0), ebb.ones(40, 40), np.ones(2, "f4")
    s.criterion, s.outside = nn.HuberLoss(), ebb.ones(2, requires_grad=True)
    s.layered = collections.ChainMap({}, {"shift": 0.0})
    s.scaled = functools.partial(scaled, factor=1.0)
    s.optimizer = ebb.optim.SGD(net.parameters(), 0.05, momentum=0.5)
    offset = 1.0

    def loss(x):
        error = (
            net(x) * s.outside - s.teacher(x) - offset + s.extra["shift"] + s.layered["shift"]
        ) * ebb.tensor(s.array)
        value = (
            error.abs().pow(s.power).mean() * s.scale * s.settings.weight * (s.table @ s.table).mean() / 40
        )
        return s.scaled(value) + s.criterion(error, ebb.zeros(6, 2)) + sum(term(x) for term in s.terms)

    def set_offset(value):
        nonlocal offset
        offset = value

    s.set_offset = set_offset
    s.step = make_step(compiled, net, loss, s.optimizer)
    return s


def make_step(compiled, net, loss, optimizer):
    def eager(*batch):
        optimizer.zero_grad()
        (value := loss(*batch)).backward()
        optimizer.step()
        return value

    return ebb.compile_step(net, loss, optimizer) if compiled else eager


def counting_traces():
    """From outside, since a loss that counted its own calls would have to run at every step."""
    return mock.patch.object(_Trace, "__init__", autospec=True, side_effect=_Trace.__init__)


def history(compiled, change):
    s, x = setting(compiled), ebb.randn(6, 4)
    try:
        losses = [s.step(x).item() for _ in range(3)]
        with ebb.no_grad():
            exec(change, {**vars(s), "s": s, "ebb": ebb, "nn": nn, "Head": Head, "here": globals()})
        with counting_traces() as traces:
            losses += [s.step(x).item() for _ in range(3)]
    finally:
        globals()["GAIN"] = Head.slope = 1.0
    values = [x.flatten().tolist() for x in (*s.net.parameters(), s.outside.grad)]
    return np.concatenate([losses, *values]), traces.call_count


WRITES = [
    "teacher.load_state_dict(net.state_dict())",
    "teacher[0].weight.data.mul_(2)",
    "teacher[0].weight.data = teacher[0].weight * 2",
    "scale.mul_(3)",
    "scale.numpy()[...] = 3",
    "power.fill_(3)",
    "table[0] = 9",
    "net[3].mask[0] = 0",
    "optimizer.param_groups[0]['lr'] = 0.2",
]
CHANGES = [
    "s.scale = scale * 3",
    "s.teacher = nn.Linear(4, 2)",
    "teacher[0].weight.data = net[0].weight.data",
    "teacher[0].weight.data = teacher[0].weight.T.contiguous().T * 2",
    "array[0] = 3",
    "set_offset(2.0)",
    "settings.weight = 2.0",
    "extra['shift'] = 0.5",
    "terms.append(lambda x: net[0].weight.square().sum())",
    "criterion.delta = 0.1",
    "here['GAIN'] = 2.0",
    "Head.slope = 2.0",
    "s.scaled.keywords['factor'] = 2.0",
    "layered['shift'] = 0.5",
    "net[1].p = 1.0",
    "net[2].negative_slope = 0.9",
    "teacher[2].negative_slope = 0.9",
    "net[3].doubles = True",
    "net[3].slope = 0.5",
    "net[3].mask = ebb.tensor([0.0, 1.0])",
    "net[2] = nn.Tanh()",
    "net.append(nn.Sigmoid())",
    "del net[2]",
    "net[2].forward = ebb.sin",
    "net[0].bias = None",
    "net[0].bias.requires_grad_(False)",
    "net[2].register_forward_hook(lambda module, args, y: y * 2)",
    "net[2].register_forward_pre_hook(lambda module, args: args[0] + 1)",
    "teacher.register_forward_hook(lambda module, args, y: y * 2)",
    "net[0].weight.register_hook(lambda gradient: gradient * 0)",
    "net[0].weight.register_post_accumulate_grad_hook(lambda x: x.grad.mul_(3))",
]


@functools.cache
def unchanged():
    return history(False, "")[0]


@pytest.mark.parametrize("change", WRITES + CHANGES)
def test_a_change_between_steps(change):
    (expected, _), (found, traces) = history(False, change), history(True, change)
    assert expected.shape != unchanged().shape or not np.allclose(expected, unchanged(), 1e-3)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    assert traces <= (0 if change in WRITES else 2)


def test_what_the_loss_does_not_read_costs_no_trace():
    assert history(True, "settings.unread += 1")[1] == 0


def run_both(make, steps=5):
    """`make(net)` gives a loss, and what to call between steps."""
    outcomes = []
    for compiled in (True, False):
        ebb.manual_seed(0)
        random.seed(0)
        net = nn.Linear(2, 2)
        loss, between = make(net)
        step = make_step(compiled, net, loss, ebb.optim.SGD(net.parameters(), 0.1))
        outcomes.append([(step(ebb.ones(2)).item(), between())[0] for _ in range(steps)])
    assert outcomes[0] == pytest.approx(outcomes[1], rel=1e-5)
    assert len(set(outcomes[0])) == steps


def test_a_captured_tensor_may_be_read_as_a_number():
    def make(net):
        scale = ebb.ones(())
        return lambda x: net(x).sum() * scale.item(), lambda: scale.data.add_(1)

    run_both(make)


def test_a_hook_that_is_removed_again():
    def make(net):
        hooks = [net.register_forward_hook(lambda *call: call[2] * 2), net.bias.register_hook(ebb.neg)]
        return lambda x: net(x).square().sum(), lambda: hooks and hooks.pop().remove()

    run_both(make)


def test_a_loss_that_counts_its_calls_or_draws_numbers():
    def counts(net):
        net.calls = 0

        def loss(x):
            net.calls += 1
            return net(x).sum() * min(net.calls, 3)

        return loss, lambda: None

    run_both(counts)
    run_both(lambda net: (lambda x: net(x).sum() * random.random(), lambda: None))

    def reads_an_iterator(net):
        scales = itertools.count(1)
        return lambda x: net(x).sum() * next(scales), lambda: None

    run_both(reads_an_iterator)


def test_a_captured_tensor_may_be_written_or_share_a_parameters_memory():
    def writes(net):
        total = ebb.zeros(())
        return lambda x: net(x).sum() * total.add_(1), lambda: None

    def shares(net):
        twin, view = net.bias.detach(), net.weight.T
        return lambda x: net(x * twin).square().sum() + (x @ view * twin).sum(), lambda: None

    run_both(writes)
    run_both(shares)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_write_to_the_batch_reaches_the_callers_tensor(stride):
    net, x = nn.Linear(2, 1), ebb.ones(2 * stride)[::stride]
    step = ebb.compile_step(net, lambda x: net(x.mul_(2)).sum(), ebb.optim.SGD(net.parameters(), 1))
    before = net.weight.detach().clone()
    step(x), step(x)
    assert x.tolist() == [4, 4]
    assert ebb.allclose(net.weight, before - 6)


def test_a_value_that_one_step_leaves_for_the_next_is_refused():
    net = nn.Linear(2, 2)
    net.carried = None

    def loss(x):
        net.carried = net(x if net.carried is None else net.carried.detach())
        return net.carried.sum()

    step = ebb.compile_step(net, loss, ebb.optim.SGD(net.parameters(), 0.1))
    step(ebb.ones(2))
    before = net.weight.tolist()
    with pytest.raises(ebb.Error, match="kept from an earlier"):
        step(ebb.ones(2))
    assert net.weight.tolist() == before


class Hidden:
    __slots__ = ("__value",)

    def put(self, value):
        self.__value = value

    def __truediv__(self, other):
        return self.__value / other


PLACES = [  # How to make it, to read it, and to give it the value `v`.
    ("", "__import__('options').gain", "options.gain = v"),
    ("def read():\n import options as o\n return o.gain", "read()", "options.gain = v"),
    ("def read():\n from options import gain\n return gain", "read()", "options.gain = v"),
    ("key = 'gain'", "getattr(options, key)", "options.gain = v"),
    ("key = 'gain'\nclass C: gain = 1", "getattr(C, key)", "C.gain = v"),
    ("class C:\n def __init__(self): self.k = options.gain", "C().k", "options.gain = v"),
    ("s = Settings()", "sum(dataclasses.asdict(s).values())", "s.weight = v"),
    ("s, t = Settings(), Settings(1)", "1 + (s == t)", "s.weight = v"),
    ("d = {0: 1}; view = d.values()", "sum(view)", "d[0] = v"),
    ("", "float(os.getenv('EBB_TEST_GAIN'))", "os.environ['EBB_TEST_GAIN'] = str(v)"),
    ("c = contextvars.ContextVar('c')", "c.get()", "c.set(v)"),
    ("a = array.array('d', [1])", "a[0]", "a[0] = v"),
    ("a = np.array([[1], None], object)", "a[0][0]", "a[0][0] = v"),
    ("h = Hidden()", "h / 1", "h.put(v)"),
    ("import queue; q = queue.Queue()", "q.qsize()", "q.put(v)"),
    ("import io; text = io.StringIO()", "len(text.getvalue())", "text.write('a')"),
]


@pytest.mark.parametrize(("made", "read", "write"), PLACES)
def test_a_value_is_followed_wherever_it_is_kept(made, read, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "options", options := types.ModuleType("options"))
    monkeypatch.setenv("EBB_TEST_GAIN", "1")
    modules = {module.__name__: module for module in (array, contextvars, dataclasses, os, options)}

    def make(net):
        scope = {**modules, "np": np, "Settings": Settings, "Hidden": Hidden, "net": net, "v": 1}
        exec(f"{made}\n{write}\ndef loss(x): return net(x).sum() * ({read})", scope)
        return scope["loss"], lambda: exec(f"v += 1\n{write}", scope)

    run_both(make)


@pytest.mark.parametrize("effect", ["n += 1", "log.append(1)", "flag = not flag", "flag = True"])
def test_no_write_of_the_loss_is_lost(effect):
    def outcomes(compiled):
        scope = {"net": (net := nn.Linear(2, 1)), "n": 0, "log": [], "flag": False}
        exec(f"def loss(x):\n global n, flag\n {effect}\n return net(x).sum()", scope)
        step = make_step(compiled, net, scope["loss"], ebb.optim.SGD(net.parameters(), 0.1))
        for i in range(8):
            step(ebb.ones(2))
            yield scope["n"], len(scope["log"]), scope["flag"]
            scope["flag"] &= i != 4

    assert list(outcomes(True)) == list(outcomes(False))


def test_common_libraries_cost_no_trace():
    net, logger, state = nn.Linear(2, 1), logging.getLogger("quiet"), Settings()

    def loss(x):
        logger.debug("a step")
        with ebb.no_grad():
            scale = math.sqrt(np.prod(x.shape)) * state.weight
        return nn.MSELoss()(net(x), x[:1]) * scale

    step = ebb.compile_step(net, loss, ebb.optim.SGD(net.parameters(), 0.1))
    step(ebb.ones(2)), step(ebb.ones(2))
    with counting_traces() as traces:
        state.unread += 1
        step(ebb.ones(2))
    assert traces.call_count == 0


@pytest.mark.parametrize("shares_memory", [False, True])
def test_a_parameter_may_be_clamped_by_the_loss(shares_memory):
    def make(net):
        other = ebb.ones(2)
        twin = other.detach() if shares_memory else ebb.ones(2)

        def loss(x):
            with ebb.no_grad():
                net.weight.clamp_(-0.3, 0.3)
            return net(x * other * twin).square().sum()

        return loss, lambda: None

    run_both(make)


@pytest.mark.parametrize("copied", ["y.repeat(1, 1)", "y.tile(2)", "y.flip(0)", "y.repeat_interleave(2)"])
@pytest.mark.parametrize("side", [0, 1])
def test_a_copy_and_its_source_are_written_apart(copied, side):
    copy_of = eval(f"lambda y: {copied}")

    def make(net):
        def loss(x):
            both = (y := net(x) + 1), copy_of(y)
            both[side][0] = 0
            return both[0].square().sum() + both[1].sum()

        return loss, lambda: None

    run_both(make)


def test_a_write_through_data_is_refused_by_name():
    net = nn.Linear(2, 1)
    optimizer = ebb.optim.SGD(net.parameters(), 0.1)
    step = ebb.compile_step(net, lambda x: (net.weight.data.clamp_(0, 1), net(x).sum())[1], optimizer)
    with pytest.raises(ebb.Error, match=r"`\.data`.*no_grad"):
        step(ebb.ones(2))


class CountsAndClips(ebb.optim.SGD):
    def step(self):
        nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.1)
        for group in self.param_groups:
            group["count"] = group.get("count", 0) + 1
            group["lr"] = 1 / group["count"]
        super().step()


def test_a_users_optimiser_steps_once_with_all_gradients():
    def trained(compiled):
        ebb.manual_seed(0)
        net = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
        optimizer = CountsAndClips(net.parameters())
        step = make_step(compiled, net, lambda x: net(x).square().sum(), optimizer)
        losses = [step(ebb.ones(2)).item() for _ in range(4)]
        return [*losses, optimizer.param_groups[0]["count"], *net[0].weight.grad.flatten().tolist()]

    assert trained(True) == pytest.approx(trained(False), rel=1e-4)


def test_the_gradients_kept_for_a_users_optimiser_count_towards_the_limit():
    net = nn.Sequential(*(nn.Linear(128, 128) for _ in range(16)))  # 1 MiB of gradients.

    def step(kind):
        return ebb.compile_step(net, lambda x: net(x).sum(), kind(net.parameters()), memory_limit="1MiB")

    step(ebb.optim.SGD)(ebb.ones(128))
    with pytest.raises(ebb.Error, match="needs at least"):
        step(CountsAndClips)(ebb.ones(128))


def test_stepping_in_backward_refuses_an_optimiser_that_counts_in_its_group():
    net = nn.ReversibleBlock(nn.Linear(2, 2), nn.Linear(2, 2))
    net.step_in_backward(CountsAndClips(net.parameters()))
    with pytest.raises(ebb.Error, match="once for each parameter"):
        net(ebb.ones(1, 4)).sum().backward()
