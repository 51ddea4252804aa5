"""`python -m dctoolkit`."""

from dctoolkit.cli import main

main(prog_name="dctoolkit")
