"""Images and PDFs that the tests draw."""

import ctypes
import io
from pathlib import Path

import pypdfium2
from PIL import Image, ImageDraw, ImageFont
from pypdfium2 import raw


def picture(text, size=(400, 300)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).multiline_text((20, 20), text, "black", ImageFont.load_default(30))
    return image


def saved(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def text_pdf(*pages):
    """Return a PDF with real text, a page for each argument."""
    document = pypdfium2.PdfDocument.new()
    for text in pages:
        page = document.new_page(595, 842)
        for number, line in enumerate(text.splitlines()):
            drawn = raw.FPDFPageObj_NewTextObj(document, b"Helvetica", 10)
            letters = ctypes.create_string_buffer(f"{line}\0".encode("utf-16-le"))
            raw.FPDFText_SetText(drawn, ctypes.cast(letters, raw.FPDF_WIDESTRING))
            raw.FPDFPageObj_Transform(drawn, 1, 0, 0, 1, 40, 800 - 12 * number)
            raw.FPDFPage_InsertObject(page, drawn)
        page.gen_content()
    document.save(buffer := io.BytesIO())
    document.close()
    return buffer.getvalue()


def scanned_pdf(*pages):
    """Return a PDF whose pages are only pictures of their text."""
    first, *rest = (picture(text, (595, 842)) for text in pages)
    return saved(first, "PDF", save_all=True, append_images=rest)


def write(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    return name
