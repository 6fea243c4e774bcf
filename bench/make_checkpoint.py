"""Writes a safetensors file of random bf16 tensors, shaped like a language model's."""

import argparse
import json
import math
from pathlib import Path

import numpy as np

WIDTH = 4096
LAYER = {
    "norm": [WIDTH],
    "attention": [3 * WIDTH, WIDTH],
    "projection": [WIDTH, WIDTH],
    "up": [11008, WIDTH],
    "down": [WIDTH, 11008],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--gigabytes", type=float, default=7.0)
    arguments = parser.parse_args()

    header: dict[str, object] = {}
    sizes: list[int] = []
    while sum(sizes) < arguments.gigabytes * 1e9:
        layer, position = divmod(len(sizes), len(LAYER))
        name, shape = list(LAYER.items())[position]
        start = sum(sizes)
        sizes.append(2 * math.prod(shape))
        header[f"layers.{layer}.{name}"] = {
            "dtype": "BF16",
            "shape": shape,
            "data_offsets": [start, sum(sizes)],
        }

    text = json.dumps(header).encode()
    random = np.random.SFC64(0)
    with arguments.path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for size in sizes:
            np.asarray(random.random_raw(size // 8)).tofile(file)


if __name__ == "__main__":
    main()
