"""`python -m tidaltrack.workbench` is the `tidaltrack` command."""

from tidaltrack.workbench.cli import main

main()
