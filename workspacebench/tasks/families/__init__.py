"""Every family's declaration. docs/families.md describes them."""

from workspacebench.tasks.families import basic

FAMILIES = {family.name: family for module in (basic,) for family in module.FAMILIES}
