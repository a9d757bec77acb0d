"""CUDA graph capture: launching a small network's kernels one by one takes longer than running them."""

from collections.abc import Callable

import torch

CAPTURE_WARMUP_CALLS = 3


def capture_cuda_graph[Result](function: Callable[[], Result], device: torch.device) -> Callable[[], Result]:
    """Return a function that replays `function`, which may read and write only persistent tensors.

    Capture executes `function` `CAPTURE_WARMUP_CALLS` times first. On other devices it is returned unchanged.
    """
    if device.type != "cuda":
        return function
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(CAPTURE_WARMUP_CALLS):
                function()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            result = function()

    def replay_graph() -> Result:
        graph.replay()
        return result

    return replay_graph
