"""Run the notebooks on the local model, and save them with their outputs.

    python .ci/notebooks.py [NOTEBOOK ...]

Each runs in an empty folder. Warnings and download bars are printed here instead of being saved.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]
MODEL = "local:HuggingFaceTB/SmolLM3-3B"  # The notebooks say that their outputs are from it.


def executed(path: Path) -> nbformat.NotebookNode:
    """Return a notebook as it is to be saved, after a run on the environment's model."""
    notebook = nbformat.read(path, 4)
    metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    with tempfile.TemporaryDirectory() as top:
        (folder := Path(top, "notebooks")).mkdir()
        Path(top, "tests").symlink_to(ROOT / "tests")  # for the made-up sites
        resources = {"metadata": {"path": folder}}
        NotebookClient(notebook, timeout=None, record_timing=False, resources=resources).execute()
    notebook.metadata = nbformat.from_dict(metadata)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [*filter(_is_kept, cell.outputs)]
    return notebook


def _is_kept(output: nbformat.NotebookNode) -> bool:
    if output.get("name") == "stderr":
        print(output.text, end="", file=sys.stderr)
        return False
    shown = output.get("data", {"text/plain": output.get("text")})
    return any(shown.values()) and not any("jupyter.widget" in kind for kind in shown)


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "NBAGENTS_"))]:
        del os.environ[name]
    os.environ |= {"NBAGENTS_MODEL": MODEL, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    for path in map(Path, sys.argv[1:] or sorted(ROOT.glob("notebooks/*.ipynb"))):
        began = time.monotonic()
        nbformat.write(executed(path), path)
        print(f"{path.name}: {time.monotonic() - began:.0f} s, {path.stat().st_size:,} bytes")
