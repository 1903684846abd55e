"""Python runs this in every process that a test starts.

A short process spends a third of its time walking all that it has imported, in search of garbage.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
