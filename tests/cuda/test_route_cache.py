"""The grid cache's dealings with streams and graphs, against a mocked ``torch.cuda``."""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch

from mmfractal.geometry import cache

GPU = torch.device("cuda", 0)


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimpleNamespace(stream="default", capturing=False)

    @contextmanager
    def use(stream):
        before, gpu.stream = gpu.stream, stream
        yield
        gpu.stream = before

    monkeypatch.setattr(cache, "_upload_stream", lambda device: "upload")
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "stream", use)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: gpu.stream)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: gpu.capturing)
    return gpu


@pytest.fixture
def tables(gpu):
    class Table:
        def to(self, device):
            self.uploaded_by, self.readers = (threading.get_ident(), gpu.stream), set()
            return self

        def record_stream(self, stream):
            self.readers.add(stream)

    return cache.GridCache(lambda key: (Table(),), capacity=1)


def test_upload_has_its_own_thread_and_stream_and_each_reader_is_recorded(gpu, tables):
    (table,) = tables.get(GPU, "a")
    gpu.stream = "side"
    assert tables.get(GPU, "a") == (table,)
    assert table.uploaded_by[0] != threading.get_ident() and table.uploaded_by[1] == "upload"
    assert table.readers == {"default", "side"}


def test_what_a_graph_reads_outlives_eviction(gpu, tables):
    captured = tables.get(GPU, "a")
    gpu.capturing = True
    tables.get(GPU, "a")
    gpu.capturing = False
    evicted = tables.get(GPU, "b")
    assert tables.get(GPU, "a") == captured
    assert tables.get(GPU, "b") != evicted


def test_capture_of_a_new_grid_asks_for_a_warm_up(gpu, tables):
    gpu.capturing = True
    with pytest.raises(RuntimeError, match="before capturing"):
        tables.get(GPU, "a")


def test_a_table_that_the_gpu_builds_is_finished_before_it_is_read(gpu, monkeypatch):
    events, table = [], SimpleNamespace(record_stream=lambda stream: events.append("read"))
    stream = SimpleNamespace(synchronize=lambda: events.append("finished"))
    monkeypatch.setattr(cache, "_upload_stream", lambda device: stream)
    tables = cache.GridCache(None, build_on_gpu=lambda *_: events.append(gpu.stream) or (table,))
    assert tables.get(GPU, "a") == (table,) and events == [stream, "finished", "read"]
