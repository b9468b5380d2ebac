"""The mock CUDA device refuses what CUDA refuses. Otherwise the tests that use it would show nothing."""

import pytest
import torch

from tests.gpu.pretend import pretend_cuda

REFUSED = {
    "mixed devices": lambda gpu: gpu + torch.ones(3),
    "two GPUs": lambda gpu: gpu + torch.ones(3, device="cuda:1"),
    "numpy": lambda gpu: gpu[1:].numpy(),
    "an index from the GPU": lambda gpu: torch.ones(3)[gpu.long()],
    "a CPU's generator": lambda gpu: torch.rand(3, generator=torch.Generator(), device=gpu.device),
    "a layer left behind": lambda gpu: torch.nn.Linear(3, 1)(gpu),
    "backward in eval mode": lambda gpu: torch.nn.GRU(3, 1).cuda().eval()(gpu[None])[0].sum().backward(),
}


@pytest.mark.parametrize("mistake", REFUSED)
def test_it_refuses(mistake):
    with pretend_cuda(gpus=2), pytest.raises((RuntimeError, TypeError), match=r"device|training mode"):
        REFUSED[mistake](torch.ones(3).cuda())


def test_it_allows_scalars_and_indices_from_the_cpu_and_leaves_no_trace():
    before = torch.cuda.is_available, torch.Generator
    with pretend_cuda():
        result = (torch.arange(3, device="cuda") * torch.tensor(2))[torch.tensor([2, 0])]
        assert result.device == torch.device("cuda:0")
        assert result.cpu().numpy().tolist() == [4, 0]
    assert (torch.cuda.is_available, torch.Generator) == before
