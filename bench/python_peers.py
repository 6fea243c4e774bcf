"""Times PyTorch, XLA and NumPy on the work that `peers` times tensorlift on."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

MIB = 1 << 20
PERMUTATIONS = [
    ([16384, 16384], [1, 0], "float32"),
    ([16384, 16384], [1, 0], "float16"),
    ([16384, 16384], [1, 0], "uint8"),
    ([128, 256, 56, 56], [0, 2, 3, 1], "float16"),
    ([32, 2160, 3840, 3], [0, 3, 1, 2], "uint8"),
    ([32, 2048, 32, 128], [0, 2, 1, 3], "bfloat16"),
    ([37, 41, 43, 47, 53], [4, 3, 2, 1, 0], "float32"),
]


def seconds(work: Callable[[int], object], runs: int = 7) -> float:
    """The median, after one run to warm up. `work` is given the run's number."""
    samples = []
    for run in range(runs + 1):
        start = time.perf_counter()
        work(run)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:])


def uploads() -> None:
    import torch

    def report(name: str, sources: list[Any], upload: Callable[[Any], Any]) -> None:
        def work(run: int) -> None:
            upload(sources[run % len(sources)])
            torch.cuda.synchronize()

        back = upload(sources[0]).cpu()
        if not torch.equal(back, sources[0].to(back.dtype)):
            raise SystemExit(f"{name}: the values differ")
        print(f"{name}: {sources[0].nbytes / 1e9 / seconds(work):.1f} GB/s")

    floats = torch.rand(2048 * MIB // 4)
    for size in (256, 1024):
        parts = list(floats.split(size * MIB // 4))
        report(f"{size} MiB .cuda()", parts, lambda x: x.cuda())
        report(f"{size} MiB pin_memory", parts, lambda x: x.pin_memory().cuda())
    squares = list(floats.view(-1, 8192, 8192))
    report("transposed", [x.T for x in squares], lambda x: x.cuda())
    report("stepped", [x[:, ::2] for x in squares], lambda x: x.cuda())
    report("cropped", [x[7:6007, 9:6009] for x in squares], lambda x: x.cuda())
    report("as bf16", squares, lambda x: x.to("cuda", torch.bfloat16))


def frames() -> None:
    import torch

    batches = torch.randint(256, (4, 32, 1080, 1920, 3), dtype=torch.uint8)
    mean = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1).cuda()
    deviation = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1).cuda()

    def work(at_a_time: int, run: int) -> None:
        for part in batches[run % len(batches)].split(at_a_time):
            x = part.pin_memory().cuda(non_blocking=True).permute(0, 3, 1, 2).float()
            x = torch.nn.functional.interpolate(x, (640, 640), mode="bilinear")
            ((x / 255 - mean) / deviation).half().contiguous()
        torch.cuda.synchronize()

    for at_a_time in (1, 8, 32):
        rate = 32 / seconds(partial(work, at_a_time))
        print(f"frames through pin_memory, {at_a_time} at a time: {rate:.0f} a second")


def gpu_permutation(shape: list[int], axes: list[int], dtype: str) -> None:
    import jax
    import torch

    x = (torch.rand(shape, device="cuda") * 255).to(getattr(torch, dtype))
    on_xla = jax.dlpack.from_dlpack(x)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.permute(axes).contiguous(), dynamic=False)
    jitted = jax.jit(lambda x: x.transpose(axes))

    def rate(once: Callable[[], object], finish: Callable[[Any], object]) -> str:
        def work(_run: int) -> None:
            for _ in range(49):
                once()
            finish(once())

        return f"{100 * x.nbytes / 1e9 / seconds(work):.0f}"

    inductor = rate(lambda: compiled(x), lambda _: torch.cuda.synchronize())
    xla = rate(lambda: jitted(on_xla), jax.block_until_ready)
    print(f"{dtype} {shape}: torch.compile {inductor}, XLA {xla} GB/s")


def numpy_copy(name: str, source: np.ndarray[Any, Any], dtype: str) -> None:
    out = np.zeros(source.shape, dtype)
    taken = seconds(lambda _: np.copyto(out, source, casting="unsafe"), runs=3)
    print(f"{name}: {(source.nbytes + out.nbytes) / 1e9 / taken:.1f} GB/s")


def numpy() -> None:
    """Shapes are halved as `tensorlift bench` halves them on the CPU."""
    random = np.random.default_rng(0)
    for full, axes, name in PERMUTATIONS:
        shape, dtype = list(full), name.removeprefix("b")
        while np.prod(shape) * np.dtype(dtype).itemsize > 128 * MIB:
            shape[len(shape) - 1 - int(np.argmax(shape[::-1]))] //= 2
        x = random.integers(256, size=shape, dtype="uint8").astype(dtype)
        numpy_copy(f"{dtype} {shape}", x.transpose(axes), dtype)
    values = random.random(32 * MIB) * 255
    casts = ["float32 float16", "uint8 float32", "float32 uint8", "float64 float32"]
    for source, target in map(str.split, casts):
        numpy_copy(f"{source} to {target}", values.astype(source), target)


def permutations() -> None:
    for permutation in PERMUTATIONS:
        gpu_permutation(*permutation)


if __name__ == "__main__":
    groups = {work.__name__: work for work in (uploads, frames, permutations, numpy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="+", choices=groups)
    for group in parser.parse_args().group:
        groups[group]()
