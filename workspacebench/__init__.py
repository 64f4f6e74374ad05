"""WorkspaceBench: how well does an activation reader recover what a model computes and never writes?

These names are the whole Python API. Everything else is private.
"""

from workspacebench.api import read
from workspacebench.readers.catalog import register_reader
from workspacebench.readers.protocol import Reader
from workspacebench.readouts import Cell, TextReadout, TokenReadout

__all__ = ["Cell", "Reader", "TextReadout", "TokenReadout", "read", "register_reader"]
