"""This module is for for launchers that take a module, such as `accelerate launch -m workspacebench fit ...`."""

from workspacebench.cli.main import main

main(prog_name="workspacebench")
