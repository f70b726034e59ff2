import torch

from mmfractal.geometry.cache import GridCache

CPU = torch.device("cpu")


def test_evicts_the_least_recently_used_entry_of_that_device():
    built = []
    cache = GridCache(lambda size: built.append(size) or (torch.zeros(size),), capacity=2)
    for size in (1, 2, 1, 3, 1, 2):
        cache.get(CPU, size)
    assert built == [1, 2, 3, 2]
    assert cache.get(torch.device("meta"), 2)[0].is_meta
    assert cache.get(CPU, 1)[0].device == CPU
    assert built == [1, 2, 3, 2, 2]


def test_entry_made_in_inference_mode_serves_training():
    cache = GridCache(lambda: (torch.full((2,), 3.0),))
    with torch.inference_mode():
        cache.get(CPU)
    weight = torch.ones(2, requires_grad=True)
    (weight * cache.get(CPU)[0]).sum().backward()
    assert weight.grad.tolist() == [3, 3]
