"""Every family's declaration. docs/families.md describes them."""

from workspacebench.families import association, basic, computational, faithfulness, multi_token, safety

FAMILIES = {
    family.name: family
    for module in (basic, multi_token, computational, safety, association, faithfulness)
    for family in module.FAMILIES
}
