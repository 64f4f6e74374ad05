"""This module holds the agents' tool, under its public name."""

from workspacebench.agents.tools import read_subject

__all__ = ["read_subject"]
