"""Criteria on images."""

import os
from functools import reduce
from pathlib import Path
from typing import Any


def image_size_equals(workspace: Path, path: str, width: int, height: int) -> bool:
    """{path} is {width} by {height} pixels"""
    image = _open(workspace / path, decode=False)
    return image is not None and bool(image.size == (width, height))


def image_similarity(workspace: Path, path1: str, path2: str) -> float:
    """The share of pixels that are the same in {path1} and {path2}"""
    from PIL import ImageChops

    first, second = (_open(workspace / path, decode=True) for path in (path1, path2))
    if first is None or second is None or first.size != second.size:
        return 0.0
    largest_difference = reduce(ImageChops.lighter, ImageChops.difference(first, second).split())
    return float(largest_difference.histogram()[0] / (first.width * first.height))


def _open(file: Path, *, decode: bool) -> Any:
    from PIL import Image

    if not os.path.isfile(file):
        return None
    try:
        with Image.open(file) as image:
            return image.convert("RGBA") if decode else image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


ALL = (image_similarity, image_size_equals)
