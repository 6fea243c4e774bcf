"""Prints samples of PyTorch's bilinear resize as JSON, for the preprocessing tests.

python scripts/record_bilinear.py > crates/core/tests/preprocess/pytorch_bilinear.json
"""

import json

import torch
from torch.nn.functional import interpolate

Size = tuple[int, int]

SAMPLES = 100

# Width and height of the source, and of the output.
CASES: list[tuple[Size, Size]] = [
    ((1, 1), (3, 2)),
    ((5, 3), (5, 3)),
    ((7, 5), (3, 2)),
    ((3, 4), (11, 9)),
    ((37, 9), (8, 23)),
    ((500, 375), (224, 224)),
    ((333, 217), (640, 640)),
    ((1920, 1080), (640, 640)),
    ((1920, 1080), (299, 299)),
]


def noise(width: int, height: int) -> torch.Tensor:
    """An RGB image in NCHW layout, of the bytes that the test makes too."""
    index = torch.arange(height * width * 3)
    pixels = (index * index % 65521 * 40503 >> 8) % 256
    return pixels.reshape(1, height, width, 3).permute(0, 3, 1, 2).float().contiguous()


def record(source: Size, output: Size) -> dict[str, object]:
    """Evenly spaced elements of the resized image."""
    resized = interpolate(
        noise(*source),
        size=output[::-1],
        mode="bilinear",
        align_corners=False,
        antialias=False,
    ).flatten()
    step = len(resized) // SAMPLES | 1
    values = [round(value, 5) for value in resized[::step].tolist()]
    return {"source": source, "output": output, "step": step, "values": values}


if __name__ == "__main__":
    cases = ",\n".join(json.dumps(record(*case)) for case in CASES)
    print(f'{{"torch": "{torch.__version__}", "cases": [\n{cases}\n]}}')
