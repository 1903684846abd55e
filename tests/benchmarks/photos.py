"""Peak memory of a job over a folder of photos.

    python tests/benchmarks/photos.py --photos 2000

Each is a different 12-megapixel JPEG of about 2 MB. The stand-in answers after 500 ms, with the
default 64 rows in flight.
"""

import argparse
import io
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STANDIN = Path(__file__).resolve().parents[1] / "support" / "standin.py"


def draw(folder, count):
    import numpy as np
    from PIL import Image

    noise = np.random.default_rng(0).integers(0, 255, (450, 600, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((4000, 3000)).save(photo := io.BytesIO(), "JPEG", quality=62)
    for number in range(count):  # Bytes after the end make each file's content its own.
        Path(folder, f"{number}.jpg").write_bytes(photo.getvalue() + str(number).encode())


def run(folder, url):
    import nbagents

    model = nbagents.OpenAIModel("standin", base_url=url, api_key="none")
    photos, began = nbagents.files(f"{folder}/*.jpg"), time.perf_counter()
    workspace = nbagents.Workspace(folder, progress=False)
    out = photos.agents.map("Describe it.", attachments="path", model=model, workspace=workspace)
    stored = sum(path.stat().st_size for path in Path(folder, ".nbagents").glob("*.*"))
    print(
        f"{out.result_status.eq('completed').sum():,} of {len(out):,} photos of "
        f"{photos['size'].mean() / 1e6:.1f} MB in {time.perf_counter() - began:.0f} s, peak "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB, "
        f"store {stored / 1e6:.1f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=int, default=2000)
    command = [sys.executable, STANDIN, "--port", "0", "--latency-ms", "500"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            draw(folder, parser.parse_args().photos)
            run(folder, server.stdout.readline().split()[-1])
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
