"""Reading images and PDFs. Pillow and PDFium are imported where they are used."""
