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


def stream(data, entries=""):
    return f"<<{entries}/Length {len(data)}>>\nstream\n{data}\nendstream"


def line(text, y, x=60, font="F"):
    return f"BT /{font} 12 Tf {x} {y} Td ({text}) Tj ET\n"


def bitmap(image):
    """Return a PDF's object for an image."""
    size = f"/Width {image.width}/Height {image.height}"
    entries = f"/Subtype/Image{size}/ColorSpace/DeviceGray/BitsPerComponent 8"
    return stream(image.convert("L").tobytes().decode("latin-1"), entries)


def written_pdf(*pages, objects=(), annotations=(), form=False, page=""):
    """Return a PDF from its pages' operators. The first page has the annotations.

    ``objects`` are numbered from 4, and named /O4 and so on. /F is Helvetica.
    """
    numbers = range(4 + len(objects), first := 4 + len(objects) + len(annotations))
    listed = " ".join(f"{number} 0 R" for number in numbers)
    named = "".join(f"/O{number} {number} 0 R" for number in range(4, numbers.start))
    kids = " ".join(f"{first + 2 * n} 0 R" for n in range(len(pages)))
    fields = f"/AcroForm<</Fields[{listed}]/DR<</Font<</F 3 0 R>>>>/DA(/F 12 Tf 0 g)>>"
    found = [
        f"<</Type/Catalog/Pages 2 0 R{fields * form}>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]/MediaBox[0 0 595 842]"
        f"/Resources<</Font<</F 3 0 R{named}>>/XObject<<{named}>>/Pattern<<{named}>>>>>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        *objects,
        *(f"<</Type/Annot{annotation}>>" for annotation in annotations),
    ]
    for n, content in enumerate(pages):
        own = f"/Contents {first + 2 * n + 1} 0 R{page}" + f"/Annots[{listed}]" * (n == 0)
        found += [f"<</Type/Page/Parent 2 0 R{own}>>", stream(content)]
    text, table = "%PDF-1.7\n", "0000000000 65535 f \n"
    for number, body in enumerate(found, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(found) + 1
    end = f"trailer<</Size {size}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF"
    return f"{text}xref\n0 {size}\n{table}{end}".encode("latin-1")


def write(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    return name
