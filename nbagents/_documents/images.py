"""An image as a model takes it: upright, opaque, no larger than it uses, and PNG or JPEG."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator
from typing import Any

from nbagents._core import limits
from nbagents._core.faults import RowFault
from nbagents._core.model import Part

_LONGEST_SIDE = 7_000  # Some servers refuse more, whatever the area.
_LARGEST_PNG = 400_000  # bytes. More than this is a photo or a scan, which JPEG suits.


def frames(source: Any, name: str, pixels: int, most: int = limits.PAGES) -> Iterator[Part]:
    """Yield the image in some bytes or one of Pillow's, or each page of a TIFF."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(source)) if isinstance(source, bytes) else source
        own = image is not source
        count = getattr(image, "n_frames", 1) if own and image.format == "TIFF" else 1
        if count > most:
            raise RowFault(f"too many pages: {name} has {count:,}, past the limit of {most:,}.")
        for page in range(count):
            if page:
                image.seek(page)
            if math.prod(image.size) > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError
            if own:  # A JPEG can then be decoded at a fraction of its size.
                image.draft("RGB", _fitted(image.size, pixels))
            yield encoded(image, name, pixels)
    except Image.DecompressionBombError:
        raise RowFault(
            f"oversized attachment: {name} has more than {limits.IMAGE_PIXELS:,} pixels."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        said = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise RowFault(f"damaged attachment: {name} cannot be read as an image: {said}.") from None


def encoded(image: Any, name: str, pixels: int) -> Part:
    from PIL import Image, ImageOps

    photo = image.format in ("JPEG", "MPO")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Converting would clip all above 255 to white.
        image = image.convert("F")
        scale = 255 / (image.getextrema()[1] or 1)
        image = image.point(lambda value: value * scale)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    if (size := _fitted(image.size, pixels)) != image.size:
        image = image.resize(size, Image.Resampling.BICUBIC)
    if not photo and len(data := _saved(image, "PNG", compress_level=3)) <= _LARGEST_PNG:
        return Part("image", name, data, "image/png", size=size)
    return Part("image", name, _saved(image, "JPEG", quality=85), "image/jpeg", size=size)


def _fitted(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    scale = min(1, math.sqrt(pixels / math.prod(size)), _LONGEST_SIDE / max(size))
    return max(1, int(size[0] * scale)), max(1, int(size[1] * scale))


def _saved(image: Any, kind: str, **options: Any) -> bytes:
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()
