"""This module counts cells from a file that cannot lie at the family's read sites.

No tokenizer is at hand, so some go unnoticed.
"""

from collections.abc import Mapping, Sequence

from workspacebench.core.items import Item
from workspacebench.core.readouts import Cell
from workspacebench.core.sites import Site

_ONE_POSITION = ("last_token", "last_word", "last_newline", "token")
_REPLY_START_POSITIONS = 3
_LONGEST_TAIL = 16


def stray_positions(item: Item, family_sites: Mapping[str, Site], cells: Sequence[Cell]) -> int:
    """Return the fewest of the cells' positions that must be outside the item's sites."""
    tokens = {cell.position: cell.token for cell in cells}
    known = {position for region in item.positions.values() for position in region}
    if known and all(position >= 0 for position in (*known, *tokens)):
        return len(tokens.keys() - known)
    if known:
        return max(0, len(tokens) - len(known))
    sites = list({**family_sites, **item.sites}.values())
    fitting = sum(any(_may_hold(site, item, *each) for site in sites) for each in tokens.items())
    return len(tokens) - min(fitting, sum(_most_positions(site, item) or len(tokens) for site in sites))


def _most_positions(site: Site, item: Item) -> int | None:
    if site.rule in _ONE_POSITION or (site.rule == "chat_tail" and site.index is not None):
        return 1
    # No token is shorter than a byte.
    bounds = {"reply_start": _REPLY_START_POSITIONS, "chat_tail": _LONGEST_TAIL, "reply": len(item.prefill.encode())}
    return bounds.get(site.rule, site.count)


def _may_hold(site: Site, item: Item, position: int, token: str | None) -> bool:
    if site.rule in ("last_token", "last_tokens") and position < -(site.count or 1):
        return False
    # Only a plain word is spelled alike by every tokenizer.
    word = (token or "").strip().removeprefix("Ġ").removeprefix("▁")
    if not (word.isascii() and word.isalnum()):
        return True
    if site.rule == "last_word" or (site.rule == "last_token" and (item.render == "plain" or item.prefill)):
        return item.text.rstrip().endswith(word)
    if site.rule == "span_onward" and site.text:
        return word in item.text[item.text.rfind(site.text) :] or word not in item.prompt or word == "assistant"
    return word in {"reply": item.prefill, "span": site.text or ""}.get(site.rule, word)
