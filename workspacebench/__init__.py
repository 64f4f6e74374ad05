"""WorkspaceBench: how well does an activation reader recover what a model computes and never writes?

These names, and `workspacebench.tools.read_subject`, are the whole Python API. Everything else is private.
"""

from workspacebench._util import nnsight_guard  # noqa: F401
from workspacebench.core.readouts import Cell, TextReadout, TokenReadout
from workspacebench.readers.catalog import register_reader
from workspacebench.readers.protocol import FeatureReader, Reader
from workspacebench.workflows.read import read

__all__ = ["Cell", "FeatureReader", "Reader", "TextReadout", "TokenReadout", "read", "register_reader"]
