"""Python runs this in every process that a test starts.

A short process spends a third of its time walking all that it has imported, in search of garbage.
"""

import atexit
import gc
import sys

gc.set_threshold(100_000)
atexit.register(gc.freeze)

# JupyterLab brings this for the format "iri". With it, importing jsonschema takes a second longer.
sys.modules["rfc3987_syntax"] = None
