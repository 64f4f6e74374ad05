"""Inspect's entry point. Importing it registers the tasks, the provider and the scorer, and never imports torch."""

import workspacebench.tasks.build
import workspacebench.tasks.features
import workspacebench.tasks.investigation  # noqa: F401
