"""This is Inspect's entry point.

Importing it registers the tasks, the provider and the scorer, and never imports torch.
"""

from workspacebench.agents import investigation
from workspacebench.features import task
from workspacebench.tasks import build

__all__ = ["build", "investigation", "task"]
