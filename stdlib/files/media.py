"""Images and PDFs, known by their content and not by their names."""

import re

from luma.core.values import Attachment, Media
from luma.stdlib.files.source import SourceFile

_IMAGES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def read_image(source: SourceFile) -> Media:
    data = source.data()
    for media_type, start in _IMAGES.items():
        if re.match(start, data, re.DOTALL):
            return Media((Attachment(source.path.name, media_type, data),))
    advice = "read a PDF with io.pdf, and convert any other format"
    raise source.error(None, "it is not a PNG, JPEG, GIF or WebP image", advice)


def read_pdf(source: SourceFile) -> Media:
    data = source.data()
    if b"%PDF-" not in data[:1024]:
        raise source.error(None, "it is not a PDF")
    return Media((Attachment(source.path.name, "application/pdf", data),))
