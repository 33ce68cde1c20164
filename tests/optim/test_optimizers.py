"""Optimisers and schedules against PyTorch."""

import numpy as np
import pytest
import torch

import ebb
from twins import array, assert_close, assert_same_state, normal

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "maximize": True}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "eps": 0.1, "weight_decay": 0.2, "amsgrad": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.5, "amsgrad": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.1, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {"betas": (0.5, 0.6), "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {"weight_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "momentum_decay": 0.5}),
    ("RAdam", {"betas": (0.8, 0.95), "weight_decay": 0.1}),
    ("ASGD", {"lambd": 0.1, "t0": 2, "weight_decay": 0.1}),
    ("Rprop", {"step_sizes": (0.005, 0.13)}),
    ("Adafactor", {"weight_decay": 0.1, "d": 1.1}),
]


def start(library, name, options, dtype="float32"):
    """Parameters that are large, transposed, strided and without axes, in two groups."""
    shapes = [(40001,), (5, 7), (9,), ()]
    big, matrix, vector, number = (
        library.tensor(normal(*shape)).to(getattr(library, dtype)) for shape in shapes
    )
    parameters = [x.requires_grad_() for x in (big, matrix.t(), vector[::2], number)]
    groups = [{"params": parameters[:2]}, {"params": parameters[2:], "lr": 0.01}]
    return parameters, getattr(library.optim, name)(groups, lr=0.1, **options)


def advance(library, parameters, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        for i, parameter in enumerate(parameters):
            if i != step:  # Each goes without a gradient once.
                parameter.grad = library.tensor(normal(*parameter.shape, seed=step + 1)).to(parameter.dtype)
        optimizer.step()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_matches_pytorch(name, options, dtype):
    results = []
    for library in (ebb, torch):
        parameters, optimizer = start(library, name, options, dtype)
        advance(library, parameters, optimizer, range(6))
        states = optimizer.state_dict()["state"]
        arrays = {f"{i}.{key}": x for i in sorted(states) for key, x in states[i].items() if key != "step"}
        results.append({str(i): x for i, x in enumerate(parameters)} | arrays)
    assert_same_state(*results, 1e-5 if dtype == "float32" else 1e-12)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_tries_the_points_that_pytorch_does(search):
    def losses(library):
        x, y = (library.tensor(normal(3, seed=i)).double().requires_grad_() for i in (0, 1))
        optimizer = library.optim.LBFGS(
            [x, y], 1 if search else 0.2, 8, history_size=4, line_search_fn=search
        )
        seen = []

        def closure():
            optimizer.zero_grad()
            loss = (10 * (y - x * x) ** 2 + (1 - x) ** 2).sum()
            loss.backward()
            seen.append(loss.item())
            return loss

        for _ in range(3):
            seen.append(optimizer.step(closure).item())
            optimizer.load_state_dict(optimizer.state_dict())
        return seen

    np.testing.assert_allclose(losses(ebb), losses(torch), rtol=1e-6)


# PyTorch's Muon iterates in bfloat16.
@pytest.mark.parametrize(("name", "tolerance"), [("SparseAdam", 1e-5), ("Muon", 5e-3)])
def test_optimizers_of_tables(name, tolerance):
    def trained(library):
        table = library.nn.Embedding.from_pretrained(
            library.tensor(normal(6, 3)), False, sparse=name != "Muon"
        )
        optimizer = getattr(library.optim, name)(table.parameters(), lr=0.05)
        for rows in ([0, 1, 1, 5], [2, 0, 4], [1, 3, 4]):
            optimizer.zero_grad()
            table(library.tensor(rows)).sin().sum().backward()
            optimizer.step()
        return table.weight

    assert_close(trained(ebb), trained(torch), tolerance=tolerance)


def test_sparse_adam_steps_a_row_that_was_looked_up_even_if_its_gradient_is_zero():
    def trained(library):
        table = library.nn.Embedding.from_pretrained(library.ones(4, 2), False, padding_idx=3, sparse=True)
        optimizer = library.optim.SparseAdam(table.parameters(), lr=0.05)
        for rows, factor in (([0, 1, 2], 1), ([1, 3], 0), ([3], 1)):
            optimizer.zero_grad()
            (table(library.tensor(rows)) * factor).sum().backward()
            optimizer.step()
        return table.weight

    assert_close(trained(ebb), trained(torch))


def test_named_parameters_step_hooks_and_a_tensor_as_the_rate():
    layer, calls = ebb.nn.Linear(1, 1), []
    optimizer = ebb.optim.SGD(layer.named_parameters(), lr=ebb.tensor(0.5))
    assert optimizer.param_groups[0]["param_names"] == ["weight", "bias"]
    optimizer.register_step_post_hook(lambda *_: calls.append(layer.bias.item()))
    with optimizer.register_step_pre_hook(lambda *_: calls.append(layer.bias.detach().zero_().item())):
        layer.bias.grad = ebb.ones(1)
        optimizer.step()
    optimizer.step()
    assert calls == [0, -0.5, -1]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_averaged_weights_and_jumps_to_an_epoch():
    def run(library):
        swa, net = library.optim.swa_utils, library.nn.BatchNorm1d(2)
        optimizer = library.optim.SGD(net.parameters(), lr=0.5)
        averages = [
            swa.AveragedModel(net),
            swa.AveragedModel(net, multi_avg_fn=swa.get_ema_multi_avg_fn(0.7)),
        ]
        schedule, rates = swa.SWALR(optimizer, 0.1, 3), []
        for step in range(5):
            net(library.tensor(normal(4, 2, seed=step))).sin().sum().backward()
            optimizer.step()
            schedule.step()
            for average in averages:
                average.update_parameters(net)
        swa.update_bn([library.tensor(normal(4, 2, seed=i)) for i in range(3)], averages[0])
        restarts = library.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 2, 2)
        for epoch in (0.5, 2, 7.25):
            restarts.step(epoch)
            rates += restarts.get_last_lr()
        return library.nn.ModuleList(averages).state_dict() | {"rates": library.tensor(rates)}

    assert_same_state(run(ebb), run(torch))


@pytest.mark.parametrize(("name", "options"), [*OPTIMIZERS, ("Adam", {"lr_adaption": True})])
def test_resuming_from_a_file_gives_the_same_bits(name, options, tmp_path):
    parameters, optimizer = start(ebb, name, options)
    advance(ebb, parameters, optimizer, range(3))
    ebb.save({"weights": parameters, "optimizer": optimizer.state_dict()}, tmp_path / "checkpoint.pt")
    advance(ebb, parameters, optimizer, range(3, 6))

    saved = ebb.load(tmp_path / "checkpoint.pt")
    resumed = [x.requires_grad_() for x in saved["weights"]]
    optimizer = getattr(ebb.optim, name)([{"params": resumed[:2]}, {"params": resumed[2:]}])
    optimizer.load_state_dict(saved["optimizer"])
    advance(ebb, resumed, optimizer, range(3, 6))
    for actual, expected in zip(resumed, parameters, strict=True):
        assert_close(actual, expected, tolerance=0)


def test_half_parameters_keep_their_state_in_float32():
    parameters, optimizer = start(ebb, "Adam", {}, "float16")
    expected, reference = start(ebb, "Adam", {})
    advance(ebb, parameters, optimizer, range(3))
    advance(ebb, expected, reference, range(3))
    assert optimizer.state[parameters[0]]["exp_avg_sq"].dtype == ebb.float32
    assert_close(parameters[1].float(), expected[1], tolerance=2e-3)


def test_lr_adaption_follows_its_formula():
    w, m, v, direction, lr = normal(6).astype(np.float64), 0, 0, None, 0.1
    parameter = ebb.tensor(w, requires_grad=True)
    optimizer = ebb.optim.Adam([parameter], lr, lr_adaption=True, lr_alpha=0.2)
    for t in range(1, 20):
        g = 2 * w
        if direction is not None:
            lr *= 1 + 0.2 * g @ direction / np.linalg.norm(g) / np.linalg.norm(direction)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        direction = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        w = w - lr * direction
        optimizer.zero_grad()
        optimizer.step(lambda: parameter.square().sum().backward())
    np.testing.assert_allclose(array(parameter), w, rtol=1e-9)
    assert optimizer.state[parameter]["lr_scale"].item() == pytest.approx(lr / 0.1)


def test_an_optimizer_written_in_python():
    class Signs(ebb.optim.Optimizer):
        @ebb.no_grad()
        def step(self):
            for group in self.param_groups:
                for parameter in group["params"]:
                    parameter -= group["lr"] * parameter.grad.sign()
                    self.state[parameter]["seen"] = True

    x = ebb.tensor([1.0, -1.0], requires_grad=True)
    optimizer = Signs([x], {"lr": 0.25})
    x.square().sum().backward()
    optimizer.step()
    assert (x.tolist(), optimizer.state_dict()["state"]) == ([0.75, -0.75], {0: {"seen": True}})


def test_a_step_between_forward_and_backward_is_noticed():
    x = ebb.ones(2, requires_grad=True)
    x.grad, loss = ebb.ones(2), (x * x).sum()
    ebb.optim.SGD([x]).step()
    with pytest.raises(ebb.Error, match="in place"):
        loss.backward()


def test_load_state_dict_lists_every_fault():
    parameters, optimizer = start(ebb, "Adam", {})
    advance(ebb, parameters, optimizer, [9])
    state = optimizer.state_dict()
    state["state"][1]["exp_avg"] = ebb.ones(2)
    del state["state"][2]["step"]
    with pytest.raises(
        ebb.Error, match=r"(?s)1: 'exp_avg' has shape \[2\], expected \[7, 5\].*2: 'step' is missing"
    ):
        optimizer.load_state_dict(state)
    assert optimizer.state[parameters[1]]["exp_avg"].shape == (7, 5)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("SGD([x], lr=-1)", "SGD: lr must be finite and at least 0, found -1"),
        ("SGD([x], nesterov=True)", "nesterov needs a momentum"),
        ("Adam([x], betas=(0.9, 1))", r"betas must be in \[0, 1\), found 1"),
        ("Adam([x], lr='fast')", "lr cannot be 'fast'"),
        ("Adam([x, x])", "listed twice"),
        ("Adam([x + 1])", "not a leaf"),
        ("Adam([])", "no parameters"),
    ],
)
def test_bad_input(code, message):
    with pytest.raises(ebb.Error, match=message):
        eval(code, {**vars(ebb.optim), "x": ebb.ones(2, requires_grad=True)})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "code",
    [
        "StepLR(o, 3, 0.5)",
        "MultiStepLR(o, [2, 5, 5])",
        "ExponentialLR(o, 0.9)",
        "CosineAnnealingLR(o, 8, 0.002)",
        "LinearLR(o, 0.1, 0.8, 4)",
        "ConstantLR(o, 0.5, 3)",
        "LambdaLR(o, lambda step: min(step / 4, 1))",
        "SequentialLR(o, [LinearLR(o, 0.1, total_iters=3), CosineAnnealingLR(o, 9)], [3])",
        "ExponentialLR(o, 0.9), StepLR(o, 4)",
        "ChainedScheduler([ConstantLR(o, 0.5, 3), ExponentialLR(o, 0.9)])",
        "PolynomialLR(o, 7, 2)",
        "MultiplicativeLR(o, lambda step: 1 - step / 20)",
        "CyclicLR(o, 0.01, [0.1, 0.2], 2, 3, 'triangular2')",
        "CyclicLR(o, 0.01, 0.1, 3, mode='exp_range', gamma=0.9)",
    ],
)
def test_schedule(code):
    def rates(library):
        optimizer = start(library, "SGD", {})[1]
        schedulers = eval(f"[{code}]", {**vars(library.optim.lr_scheduler), "o": optimizer})
        for _ in range(12):
            yield from [group["lr"] for group in optimizer.param_groups] + schedulers[-1].get_last_lr()
            for scheduler in schedulers:
                scheduler.load_state_dict(scheduler.state_dict())
                scheduler.step()

    assert list(rates(ebb)) == pytest.approx(list(rates(torch)), rel=1e-9)


@pytest.mark.parametrize("optimizer_name", ["SGD", "Adam"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CosineAnnealingWarmRestarts", {"T_0": 3}),
        ("CosineAnnealingWarmRestarts", {"T_0": 2, "T_mult": 2, "eta_min": 0.001}),
        ("OneCycleLR", {"max_lr": [1.0, 0.5], "total_steps": 12}),
        ("OneCycleLR", {"max_lr": 1.0, "epochs": 2, "steps_per_epoch": 7, "anneal_strategy": "linear"}),
        ("ReduceLROnPlateau", {"patience": 1, "cooldown": 1, "min_lr": 0.002}),
        ("ReduceLROnPlateau", {"mode": "max", "patience": 0, "threshold": 1.5, "threshold_mode": "abs"}),
    ],
)
def test_cycles_and_plateaus_resume(optimizer_name, name, options):
    def history(library):
        _, optimizer = start(library, optimizer_name, {})
        make = getattr(library.optim.lr_scheduler, name)
        scheduler = make(optimizer, **options)
        for step, metric in enumerate([5, 4, 4, 6, 7, 3, 3, 9, 3, 3, 3, 3]):
            if step == 5:
                saved = scheduler.state_dict()
                scheduler = make(start(library, optimizer_name, {})[1], **options)
                scheduler.load_state_dict(saved)
                scheduler.optimizer = optimizer
            optimizer.step()
            scheduler.step(*[metric] * (name == "ReduceLROnPlateau"))
            yield [
                (g["lr"], g["betas"][0] if "betas" in g else g["momentum"]) for g in optimizer.param_groups
            ]

    np.testing.assert_allclose([*history(ebb)], [*history(torch)], rtol=1e-9)


RESUMED = [
    "StepLR(o, 2, 0.5, last_epoch)",
    "MultiStepLR(o, [2, 4, 4], 0.5, last_epoch)",
    "ExponentialLR(o, 0.9, last_epoch)",
    "CosineAnnealingLR(o, 6, 0.002, last_epoch)",
    "LinearLR(o, 0.1, 0.8, 6, last_epoch)",
    "ConstantLR(o, 0.5, 4, last_epoch)",
    "LambdaLR(o, lambda step: 1 / (1 + step), last_epoch)",
    "CosineAnnealingWarmRestarts(o, 2, 2, last_epoch=last_epoch)",
    "OneCycleLR(o, [1.0, 0.5], 12, last_epoch=last_epoch)",
    "OneCycleLR(o, 1.0, 12, three_phase=True, last_epoch=last_epoch)",
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("stop", [1, 3, 4])
@pytest.mark.parametrize(
    ("code", "by_state"),
    [
        *((code, by_state) for code in RESUMED for by_state in (False, True)),
        (
            "SequentialLR(o, [LinearLR(o, 0.1), CosineAnnealingWarmRestarts(o, 2, 2), StepLR(o, 2)], [2, 7])",
            True,
        ),
    ],
)
def test_a_schedule_resumes_from_last_epoch_or_from_its_state(code, by_state, stop):
    def rates(library):
        def make(o, last_epoch=-1):
            return eval(code, {**vars(library.optim.lr_scheduler), "o": o, "last_epoch": last_epoch})

        optimizer = start(library, "SGD", {})[1]
        scheduler = make(optimizer)
        for epoch in range(11):
            if epoch == stop:
                saved, optimizer = (
                    (optimizer.state_dict(), scheduler.state_dict()),
                    start(library, "SGD", {})[1],
                )
                if by_state:
                    scheduler = make(optimizer)
                    scheduler.load_state_dict(saved[1])
                optimizer.load_state_dict(saved[0])
                scheduler = scheduler if by_state else make(optimizer, epoch - 1)
            yield from (group[key] for group in optimizer.param_groups for key in ("lr", "momentum"))
            scheduler.step()

    assert list(rates(ebb)) == pytest.approx(list(rates(torch)), rel=1e-9, abs=1e-15)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("last_epoch", [0, 1])
def test_a_sequence_takes_last_epoch_only_before_its_first_milestone(last_epoch):
    def rates(library, last_epoch):
        o, s = start(library, "SGD", {})[1], library.optim.lr_scheduler
        parts = [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 9), s.StepLR(o, 2)]
        scheduler = s.SequentialLR(o, parts, [3, 7], last_epoch)
        return [(o.param_groups[0]["lr"], scheduler.step())[0] for _ in range(last_epoch + 1, 12)]

    assert rates(ebb, last_epoch) == pytest.approx(rates(torch, last_epoch), rel=1e-9)
    with pytest.raises(ebb.Error, match="use load_state_dict"):
        rates(ebb, last_epoch + 2)


def test_a_schedules_state_holds_its_options():
    def make(*options):
        return ebb.optim.lr_scheduler.StepLR(start(ebb, "SGD", {})[1], *options)

    scheduler = make(5, 0.1)
    scheduler.load_state_dict(make(1, 0.5).state_dict())
    scheduler.step()
    assert (scheduler.step_size, scheduler.get_last_lr()[0]) == (1, 0.05)
