"""`python -m pytest_gpuequiv`: the same as the `gpuequiv` command."""

from .cli.main import main

raise SystemExit(main())
