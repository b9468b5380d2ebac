"""A mock CUDA device: the CPU's arithmetic under CUDA's rules of placement.

A tensor is on a GPU when its storage carries that tag, so views follow their base. Only torch is patched, never rlrun.
It cannot show speed, memory, rounding, missing CUDA kernels or NCCL.
"""

import contextlib
import importlib
import itertools

import pytest
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
ACROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
CONVERSIONS = {"as_tensor", "asarray", "tensor"}
RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}


def tensors_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def place(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "pretend_device", CPU) if tensor.layout == torch.strided else CPU


def tagged(result, device):
    if device != CPU:
        for tensor in tensors_in(result):
            with torch._C.DisableTorchFunction():
                tensor.untyped_storage().pretend_device = device
    return result


def moved(tensor, target):
    if place(tensor) == target:
        return tensor
    return tagged((tensor.data if nn.parameter.is_lazy(tensor) else tensor).clone(), target)


class PretendCuda(TorchFunctionMode):
    """Sees every call into torch. `operations` counts those that a GPU would have run."""

    def __init__(self):
        super().__init__()
        self.current = 0
        self.operations = 0

    def resolve(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        return torch.device("cuda", self.current) if device == torch.device("cuda") else device

    def set_device(self, device):
        self.current = self.resolve(device).index

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("cpu", "cuda"):
            index = args[1] if len(args) > 1 else kwargs.get("device")
            return moved(args[0], self.resolve(name if name == "cpu" or index is None else index))
        if name == "to":
            return self._to(*args, **kwargs)
        places = [(tensor, place(tensor)) for tensor in tensors_in((args, kwargs))]
        gpu = next((device for _, device in places if device != CPU), CPU)
        target = gpu if kwargs.get("device") is None else self.resolve(kwargs["device"])
        if kwargs.get("generator") is not None and getattr(kwargs["generator"], "kind", "cpu") != target.type:
            raise RuntimeError(f"Expected a '{target.type}' device type for generator")
        if kwargs.get("device") is not None and target.type != "meta":
            result = func(*args, **kwargs | {"device": CPU})
            return moved(result, target) if name in CONVERSIONS else tagged(result, target)
        if gpu == CPU or name in ("copy_", "__set__"):
            return func(*args, **kwargs)
        return self._compute(func, name, gpu, places, args, kwargs)

    def _attribute(self, getter, tensor):
        here = place(tensor)
        answers = {"device": here, "is_cpu": here == CPU, "is_cuda": here != CPU}
        name = getattr(getter.__self__, "__name__", "")
        return answers[name] if name in answers else tagged(getter(tensor), here)

    def _to(self, tensor, *args, copy=False, **kwargs):
        source = place(tensor)
        if args and isinstance(args[0], Tensor):
            device, dtype = place(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        converted = tagged(tensor.to(dtype or tensor.dtype, copy=copy), source)
        return moved(converted, self.resolve(device or source))

    def _compute(self, func, name, gpu, places, args, kwargs):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {gpu} device type tensor to numpy. Use Tensor.cpu() first.")
        # CUDA takes scalars from the CPU, and indices into a tensor of its own.
        indices = tensors_in(args[1]) if name in ("__getitem__", "__setitem__") and place(args[0]) == gpu else []
        for tensor, here in places:
            allowed = here == CPU and (tensor.ndim == 0 or any(tensor is index for index in indices))
            if here != gpu and not allowed and name not in ACROSS_DEVICES:
                raise RuntimeError(
                    f"Expected all tensors to be on the same device, but found {gpu} and {here} in {name}"
                )
        self.operations += 1
        result = tagged(func(*args, **kwargs), gpu)
        if name in RECURRENT:
            training = next(flag for dropout, flag in itertools.pairwise(args) if isinstance(dropout, float))
            for output in result:
                if output.requires_grad and not training:
                    output.register_hook(_refuse_backward)
        return result


def _refuse_backward(gradient):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def _flatten_like_cudnn(layer):
    """cuDNN moves a recurrent layer's weights into a buffer of its own."""
    for weight in layer.parameters():
        if weight.is_cuda:
            weight.data = weight.data.clone()


class Generator(torch.Generator):
    """A CPU generator that remembers which kind of device it was made for."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.kind = torch.device(device).type


@contextlib.contextmanager
def pretend_cuda(gpus=1):
    for module in ("lightning", "torch._dynamo"):
        importlib.import_module(module)  # now, since importing them probes the real CUDA
    mode = PretendCuda()
    answers = {
        "is_available": True,
        "is_initialized": True,
        "device_count": gpus,
        "get_device_capability": (7, 5),
        "is_current_stream_capturing": False,
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "get_rng_state_all": [],
    }
    answers |= dict.fromkeys(["empty_cache", "manual_seed_all", "set_rng_state", "set_rng_state_all", "synchronize"])
    autocast = torch.autocast
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.cuda, "current_device", lambda: mode.current)
        patch.setattr(torch.cuda, "set_device", mode.set_device)
        patch.setattr(torch, "Generator", Generator)
        patch.setattr(torch, "autocast", lambda device_type, *args, **kwargs: autocast("cpu", *args, **kwargs))
        patch.setattr(nn.RNNBase, "flatten_parameters", _flatten_like_cudnn)
        with mode:
            yield mode
