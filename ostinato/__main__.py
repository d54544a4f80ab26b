"""The command line, as `python -m ostinato` or as `python /path/to/ostinato/__main__.py`.

`submit` starts its jobs in the second way, which runs this copy of the package even if another copy, or none, is
installed.
"""

import sys
from importlib.util import find_spec
from pathlib import Path


def _prefer_this_copy() -> None:
    package = Path(__file__).resolve().parent
    # Python puts a script's folder first on the path, where our modules would hide others of the same name.
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != package]
    found = find_spec("ostinato")
    if not (found and found.origin and Path(found.origin).resolve().parent == package):
        sys.path.insert(0, str(package.parent))


if __name__ == "__main__":
    _prefer_this_copy()

    from ostinato.cli import main

    main()
