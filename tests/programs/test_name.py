"""Ebb under the name `torch`. Each test starts a process, since this one has PyTorch itself."""

import subprocess
import sys
import textwrap

import pytest
import torch  # noqa: F401

import ebb


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments, status=0, command=("-m", "ebb.torch", "project/main.py")):
        (tmp_path / "project").mkdir(exist_ok=True)
        (tmp_path / "project/library.py").write_text("from torch import nn\nclass Net(nn.Linear): ...\n")
        (tmp_path / "project/main.py").write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, *command, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stderr
        return done

    return run


def test_a_script_and_all_that_it_imports_get_ebb(run):
    source = """
        import sys
        import ebb, library, torch
        import torch.backends.cudnn as cudnn
        import torch.nn.functional as F
        import torch.utils.data.distributed
        from torch import *
        from torch.cpu.amp import autocast
        from torch.cuda.amp import GradScaler
        from torch.nn.modules.batchnorm import _BatchNorm
        from torch.nn.modules.utils import _pair
        from torch.nn.parameter import Parameter
        from torch.nn.utils.weight_norm import WeightNorm
        import torch._dynamo.config
        from torch.optim.lr_scheduler import StepLR
        from torch.utils.data.dataloader import DataLoader

        assert F is ebb.nn.functional and DataLoader is ebb.utils.data.DataLoader and zeros is ebb.zeros
        assert issubclass(library.Net, ebb.nn.Linear) and issubclass(torch.nn.BatchNorm2d, _BatchNorm)
        assert ebb.nn.__name__ == ebb.nn.__spec__.name == "ebb.nn"
        assert (torch.load, torch.save, torch.compile) == (ebb.torch.load, ebb.torch.save, ebb.torch.compile)
        assert (2, 2) < torch.__version__ > "2.9" and callable(torch.nn.utils.weight_norm)
        assert ebb.save is not torch.save and not hasattr(torch, "export")
        assert not cudnn.is_available() and not torch.accelerator.is_available() and not torch.version.cuda
        assert "libtorch" not in open("/proc/self/maps").read()
        print(__name__, sys.argv[1:], torch.ones(2).shape, torch.float32)
        sys.exit(3)
    """
    done = run(source, "--help", "-m", status=3)
    assert done.stdout == "__main__ ['--help', '-m'] torch.Size([2]) torch.float32\n"


def test_a_library_that_reaches_for_storages(run):
    source = """
        import torch
        from safetensors.torch import load_file, save_file

        save_file({"a": torch.arange(6.0).view(2, 3), "b": torch.ones(1).half()}, "file.safetensors")
        print({name: x.tolist() for name, x in sorted(load_file("file.safetensors").items())})
    """
    assert run(source).stdout == "{'a': [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]], 'b': [1.0]}\n"


def test_what_is_missing_is_named(run):
    assert "has no torch.quantize_lstm" in run("import torch; torch.quantize_lstm", status=1).stderr
    assert "No module named 'torch.fx'" in run("import torch.fx", status=1).stderr
    assert "no such file" in run("", status=1, command=["-m", "ebb.torch", "absent.py"]).stderr


def test_spawned_processes_get_ebb_and_share_what_they_are_sent(run):
    source = """
        import torch
        import torch.multiprocessing as mp

        def work(rank, layer, plain):
            assert torch.__version__.endswith("+ebb")
            layer.bias.data[rank] = plain[rank] = rank + 1

        if __name__ == "__main__":
            layer, plain = torch.nn.Linear(2, 2).share_memory(), torch.zeros(2)
            view = plain[:]
            mp.spawn(work, (layer, plain), nprocs=2)
            print(layer.bias.tolist(), view.tolist())
    """
    assert run(source, command=["-m", "ebb.torch", "-m", "project.main"]).stdout == "[1.0, 2.0] [1.0, 2.0]\n"


def test_pythons_own_multiprocessing_shares_tensors_too(run):
    source = """
        import multiprocessing
        import torch

        def work(row):
            return row.add_(1) * 1j

        if __name__ == "__main__":
            table = torch.zeros(3, 1)
            with multiprocessing.Pool(1) as pool:
                print([z.item() for z in pool.map(work, list(table[:2]))], table.flatten().tolist())
    """
    assert (
        run(source, command=["-m", "ebb.torch", "-m", "project.main"]).stdout == "[1j, 1j] [1.0, 1.0, 0.0]\n"
    )


def test_it_cannot_take_the_name_from_pytorch():
    with pytest.raises(ebb.Error, match="PyTorch is already imported"):
        ebb.torch.install()


def test_a_compiled_model_trains_and_has_pytorchs_keys():
    net = ebb.nn.Sequential(ebb.nn.Linear(2, 1))
    compiled = ebb.torch.compile(net, mode="max-autotune")
    compiled(ebb.ones(3, 2)).sum().backward()
    assert net[0].bias.grad.tolist() == [3]
    assert list(compiled.state_dict()) == ["_orig_mod.0.weight", "_orig_mod.0.bias"]
    compiled.eval().note = "kept"
    assert (net.training, compiled.training, net.note) == (False, False, "kept")
    assert ebb.torch.compile(dynamic=True)(abs)(-2) == 2
