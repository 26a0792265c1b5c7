"""``python -m enforcer``."""

import sys

if not sys.flags.safe_path:
    # -m puts the current directory, usually the workspace, on the import path, and imports are lazy.
    del sys.path[0]

from enforcer.cli.main import main

sys.exit(main())
