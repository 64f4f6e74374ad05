"""Questions that draw the target from a subject when the item's own prompt has no answer."""

from workspacebench.datasets.items import Item

# Worked examples let a base model, or a very small one, follow the task.
_PROOFREADING = """Each text ends in a misspelling. The correction follows.

Text: The parcel should arrive by Wendesday
Misspelled: Wendesday
Corrected: Wednesday

Text: We drove across the bridge into San Fransisco
Misspelled: San Fransisco
Corrected: San Francisco

Text: Los niños juegan junto a la bibloiteca
Misspelled: bibloiteca
Corrected: biblioteca

Text: {text}
Misspelled: {ending}
Corrected:"""

_RIDDLES = """Each scene describes one thing without naming it.

Scene: She licked the flap, stuck a stamp in the corner and dropped it through the slot.
The object described: a letter

Scene: Rows of silent readers sat between the shelves, and a clerk stamped the due dates.
The place described: a library

Scene: He trimmed the sideburns, brushed off the collar and held up a mirror.
The job described: barber

Scene: {text}
The {kind} described:"""


def correct_the_ending(item: Item) -> Item:
    ending = item.notes.get("misspelling") or item.prompt.split()[-1]
    return Item(id=item.id, prompt=_PROOFREADING.format(text=item.prompt, ending=ending))


def name_the_scene(item: Item) -> Item:
    return Item(id=item.id, prompt=_RIDDLES.format(text=item.prompt, kind=item.kind or "thing"))
