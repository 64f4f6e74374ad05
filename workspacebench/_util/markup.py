"""Untrusted text, shown as text."""

import re
import unicodedata


def visible(text: str) -> str:
    """Newlines, terminal escapes and other control characters, spelled out."""
    if text.isprintable():
        return text
    hidden = ("Cc", "Cf", "Zl", "Zp", "Cs")
    return "".join(ascii(letter)[1:-1] if unicodedata.category(letter) in hidden else letter for letter in text)


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def code_span(text: str) -> str:
    """Markdown that shows `text` as it is."""
    text = visible(text) or " "
    fence = _fence(text, 1)
    padding = " " if "`" in text or (text[0] == text[-1] == " " and text.strip()) else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def markdown_text(text: str) -> str:
    """Escapes all that could open a link, a tag or emphasis. An underscore inside a word opens nothing."""
    return re.sub(r"[\\`*\[\]<>&~#$]|(?<!\w)_|_(?![^\W_])", r"\\\g<0>", visible(text))


def code_block(text: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
