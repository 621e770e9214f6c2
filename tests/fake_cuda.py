"""CUDA's rules of placement without a GPU. Tensors stay on the CPU, and those that would not be there are listed."""

import contextlib
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

CUDA = torch.device("cuda:0")
FOLLOW_THE_FIRST = {"copy_", "view_as", "expand_as", "reshape_as", "__getitem__", "__setitem__"}


class FakeCuda(TorchFunctionMode):
    """It raises where CUDA would."""

    def __init__(self):
        super().__init__()
        self.placed, self.operations = WeakIdKeyDictionary(), 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = dict(keywords or {}), getattr(function, "__name__", "")
        if name == "__get__" and arguments[0] in self.placed:
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        inputs = tensors_in((arguments, keywords))
        asked, arguments = self.destination(name, list(arguments), keywords)
        if asked is None and any(each in self.placed for each in inputs):
            self.operations += 1
            self.check(name, inputs)
            asked = name not in FOLLOW_THE_FIRST or arguments[0] in self.placed
        result = arguments[0] if name == "cpu" else function(*arguments, **keywords)
        if asked is not None and any(result is each and (each in self.placed) != asked for each in inputs):
            result = result.clone()
        for each in tensors_in(result) if asked else ():
            self.placed[each] = True
        return result

    def destination(self, name, arguments, keywords):
        """Whether the call asks for CUDA, None if it asks for no device; and its arguments for the CPU."""
        if keywords.get("device") is not None:
            device, keywords["device"] = torch.device(keywords["device"]), "cpu"
            return device.type == "cuda", arguments
        if name == "to" and len(arguments) > 1 and isinstance(arguments[1], str | torch.device):
            return torch.device(arguments[1]).type == "cuda", [arguments[0], "cpu", *arguments[2:]]
        if name == "to" and len(arguments) > 1 and isinstance(arguments[1], torch.Tensor):
            return arguments[1] in self.placed, arguments
        return (False if name == "cpu" else arguments[0] in self.placed if name.startswith("new_") else None), arguments

    def check(self, name, inputs):
        if name in ("numpy", "__array__"):
            raise TypeError("a CUDA tensor cannot become an array")
        on_cpu = [each for each in inputs if each.ndim and each not in self.placed]
        if name in ("__getitem__", "__setitem__"):  # indices may lie on the CPU
            is_wrong = any(each is inputs[0] for each in on_cpu) and any(
                each.ndim for each in inputs if each in self.placed
            )
        else:
            is_wrong = bool(on_cpu) and name not in {*FOLLOW_THE_FIRST, "grad", "backward"}
        if is_wrong:
            raise RuntimeError(f"{name} got tensors on two devices")


def tensors_in(value):
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


@contextlib.contextmanager
def fake_cuda():
    with mock.patch("torch.cuda.device_count", lambda: 1), FakeCuda() as device:
        yield device
