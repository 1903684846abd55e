"""``python -m nbagents`` is the ``nbagents`` command."""

from nbagents._cli import main

if __name__ == "__main__":
    raise SystemExit(main())
