"""This module resolves read sites to token positions."""

from collections.abc import Mapping, Sequence

import regex

from workspacebench._util.errors import BenchError
from workspacebench.core.items import Item
from workspacebench.core.sites import Site
from workspacebench.subject.rendering import Render

_BREAK = regex.compile(r"[\p{P}\s]*(?:\p{P}|\n)[\p{P}\s]*")
_SENTENCE_END = regex.compile(r"[.!?][\"')”’]*\s+|[。！？\n]\s*")


class SiteNotFound(BenchError):
    pass


def locate(item: Item, render: Render, family_sites: Mapping[str, Site]) -> dict[str, list[int]]:
    """Return the positions of each region. An item's own positions, then its own rules, win over the family's."""
    length = len(render.ids)
    if item.positions:
        if not all(-length <= position < length for each in item.positions.values() for position in each):
            raise SiteNotFound(f"Item {item.id!r} has {length} tokens, and `positions` points outside them.")
        return {region: sorted({position % length for position in each}) for region, each in item.positions.items()}
    located = {}
    for region, site in {**family_sites, **item.sites}.items():
        located[region] = list(_resolve(site, render))
        if not located[region]:
            rule = site.model_dump(exclude_none=True)
            raise SiteNotFound(f"Item {item.id!r} has no token at the site {rule}. Mend its text, or its `sites`.")
    return located


def _resolve(site: Site, render: Render) -> Sequence[int]:
    everything = range(len(render.ids))
    written = [*render.prompt, *render.reply]
    match site.rule:
        case "everything":
            return everything
        case "last_token":
            return everything[-1:]
        case "last_tokens":
            return everything[-(site.count or 1) :]
        case "token":
            return _at(everything, site.index or 0)
        case "last_word":
            return [position for position in written if render.tokens[position].strip()][-1:]
        case "last_newline":
            return [position for position in written if "\n" in render.tokens[position]][-1:]
        case "span":
            return _span(render, site.text or "")
        case "span_onward":
            span = _span(render, site.text or "")
            return everything[span[0] :] if span else []
        case "last_sentence_onward":
            return everything[_last_sentence(render) :] if render.prompt else []
        case "user_turn":
            return [*render.prompt, *render.tail[:1]]
        case "chat_tail":
            return render.tail if site.index is None else _at(render.tail, site.index)
        case "reply_start":
            # The newline that follows the role's name, the template's last token, and the prefill's.
            header_end = [position for position in render.tail[2:] if "\n" in render.tokens[position]][:1]
            return sorted({*header_end, *render.tail[-1:], *render.reply[-1:]})
        case "reply":
            return render.reply
        case "reply_breaks":
            breaks = [position for position in render.reply if _BREAK.fullmatch(render.tokens[position])]
            return _spread(breaks or render.reply[-1:], site.count or 1)


def _at(positions: range, index: int) -> list[int]:
    return [positions[index]] if -len(positions) <= index < len(positions) else []


def _span(render: Render, text: str) -> list[int]:
    """Return the tokens of the last occurrence of `text` in the item's own words, not the template's."""
    reply_start = render.spans[render.reply[0]][0] if render.reply else len(render.text)
    tail_start = render.spans[render.tail[0]][0] if render.tail else reply_start
    start = max(render.text.rfind(text, reply_start), render.text.rfind(text, 0, tail_start))
    if start < 0:
        return []
    return [index for index, (left, right) in enumerate(render.spans) if right > start and left < start + len(text)]


def _last_sentence(render: Render) -> int:
    start, end = render.spans[render.prompt[0]][0], render.spans[render.prompt[-1]][1]
    ends = [found.end() for found in _SENTENCE_END.finditer(render.text[start:end].rstrip())]
    opening = start + max((offset for offset in ends if render.text[start + offset : end].strip()), default=0)
    return next(position for position in render.prompt if render.spans[position][1] > opening)


def _spread(positions: Sequence[int], count: int) -> Sequence[int]:
    if len(positions) <= count:
        return positions
    return [positions[(step + 1) * len(positions) // count - 1] for step in range(count)]
