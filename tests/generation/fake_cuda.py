"""Running code on fake CUDA tensors, without a GPU.

A fake tensor has a device and a shape, but no values. `FakeTensorMode` therefore raises if devices are mixed, or if a
shape depends on the data. The values that the code reads on the host are replayed from a run on the CPU.
"""

import sys
from collections import defaultdict, deque
from copy import deepcopy
from unittest import mock

import torch
from torch import Tensor
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode

_CUDA = torch.device("cuda:0")
_HOST_READS = (Tensor.numpy, Tensor.tolist, Tensor.item, Tensor.__bool__, Tensor.__int__, Tensor.__float__)


def _create_fake_cuda_tensor(reference):
    return torch.empty(reference.shape, dtype=reference.dtype, device=_CUDA)


class HostReads(TorchFunctionMode):
    """Records the values that are read from real tensors, and replays them for fake ones at the same line of code."""

    def __init__(self, on_synchronize):
        super().__init__()
        self.on_synchronize = on_synchronize
        self.is_replaying = False
        self.values_by_line = defaultdict(deque)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function == Tensor.is_cpu.__get__:
            return False  # so that both runs take the same branches
        # torch would copy a small constant to the real device.
        if function is Tensor.to and args[0].is_cpu and args[1:2] == (_CUDA,):
            return _create_fake_cuda_tensor(args[0])
        if function is torch.tensor and (kwargs or {}).get("device") == _CUDA:
            return _create_fake_cuda_tensor(torch.tensor(*args, **kwargs | {"device": "cpu"}))
        if function not in _HOST_READS:
            output = function(*args, **kwargs or {})
            if function in (Tensor.cpu, Tensor.to) and args[0].is_cuda and not output.is_cuda:
                self.on_synchronize()
            return output
        caller = sys._getframe(1)
        values = self.values_by_line[caller.f_code.co_filename, caller.f_lineno]
        if not self.is_replaying:
            output = function(*args, **kwargs or {})
            values.append(deepcopy(output))
            return output
        if args[0].is_cuda:
            assert function is not Tensor.numpy or kwargs == {"force": True}, "a CUDA tensor has no numpy view"
            self.on_synchronize()
        return values.popleft()


def run_on_fake_cuda(call, model, on_synchronize):
    """Return the results of `call(model)` on the CPU and on fake CUDA tensors. Each sync calls `on_synchronize`."""
    host_reads = HostReads(on_synchronize)
    with host_reads:
        expected = call(model)
    host_reads.is_replaying = True
    fake_model = deepcopy(model)
    with FakeTensorMode(allow_non_fake_inputs=True), mock.patch.object(FakeTensor, "tolist", Tensor.tolist):
        for module in fake_model.modules():
            for tensors in (module._parameters, module._buffers):
                for name, tensor in tensors.items():
                    if tensor is not None:
                        tensors[name] = _create_fake_cuda_tensor(tensor)
        with host_reads, torch.backends.cudnn.flags(enabled=False):
            return expected, call(fake_model)
