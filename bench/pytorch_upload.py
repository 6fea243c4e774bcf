"""Times PyTorch's uploads from ordinary memory, beside a pinned copy."""

import statistics
import time
from collections.abc import Callable

import torch

MIB = 1 << 20
RUNS = 11


def median_seconds(
    upload: Callable[[torch.Tensor], torch.Tensor], sources: list[torch.Tensor]
) -> float:
    samples = []
    for run in range(RUNS + 1):
        source = sources[run % len(sources)]
        start = time.perf_counter()
        on_device = upload(source)
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    if not torch.equal(on_device.cpu(), source):
        raise SystemExit("the bytes differ")
    return statistics.median(samples[1:])


def main() -> None:
    floats = torch.rand(2048 * MIB // 4)
    print("GB/s       .cuda()  pin_memory  already pinned")
    for size in (16 * MIB, 256 * MIB, 1024 * MIB):
        sources = list(floats.split(size // 4))
        pinned = [source.pin_memory() for source in sources[:2]]
        times = [
            median_seconds(lambda x: x.cuda(), sources),
            median_seconds(lambda x: x.pin_memory().cuda(non_blocking=True), sources),
            median_seconds(lambda x: x.cuda(non_blocking=True), pinned),
        ]
        rates = "".join(f"{size / 1e9 / seconds:12.1f}" for seconds in times)
        print(f"{size // MIB:4} MiB{rates}")


if __name__ == "__main__":
    main()
