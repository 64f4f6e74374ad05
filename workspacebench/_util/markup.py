"""This module shows untrusted text as text."""

import html
import re
import unicodedata
from collections.abc import Iterable, Sequence

_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"


def visible(text: str) -> str:
    """Spell out newlines, terminal escapes and other control characters."""
    if text.isprintable():
        return text
    hidden = ("Cc", "Cf", "Zl", "Zp", "Cs")
    return "".join(ascii(letter)[1:-1] if unicodedata.category(letter) in hidden else letter for letter in text)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.split("\n")))


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def code_span(text: str) -> str:
    """Return Markdown that shows `text` as it is."""
    text = visible(text) or " "
    fence = _fence(text, 1)
    padding = " " if "`" in text or (text[0] == text[-1] == " " and text.strip()) else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def markdown_text(text: str) -> str:
    """Escape all that could open a link, a tag or emphasis. An underscore inside a word opens nothing."""
    return re.sub(r"[\\`*\[\]<>&~#$]|(?<!\w)_|_(?![^\W_])", r"\\\g<0>", visible(text))


def code_block(text: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def html_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table for a notebook. A cell's lines are kept, and the classes keep `$` from opening a formula."""

    def line(tag: str, cells: Sequence[str]) -> str:
        style = "text-align: left; vertical-align: top; white-space: pre-wrap"
        return "<tr>" + "".join(f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    caption = f"<caption>{html.escape(visible(title))}</caption>"
    return f'<table class="{_NO_FORMULAS}">{caption}<thead>{line("th", header)}</thead><tbody>{body}</tbody></table>'


def html_paragraph(text: str) -> str:
    return f'<p class="{_NO_FORMULAS}">{html.escape(visible(text))}</p>'
