"""This module decodes token ids as the text they stand for."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + rank): byte for rank, byte in enumerate(_OTHERS)}
"""This is the alphabet in which byte-level BPE spells its tokens."""

_BYTE_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")


def decode_byte_level(spelling: str) -> str:
    """Part of a character comes out as an escape, such as \\xe4\\xb8."""
    return bytes(BYTE_OF[letter] for letter in spelling.replace(" ", "Ġ")).decode(errors="backslashreplace")


class Vocabulary:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self._tokenizer = tokenizer
        self._texts: dict[int, str] = {}
        # SentencePiece drops a leading space, so tokens are decoded behind another one.
        self._anchor = self.encode("a")
        self._anchor_length = len(self._decode(self._anchor))

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def text(self, token_id: int) -> str:
        if token_id not in self._texts:
            self._texts[token_id] = self._look_up(token_id)
        return self._texts[token_id]

    def texts(self, count: int) -> list[str | None]:
        """Return the first `count` tokens, each decoded alone, and None for an id that has no token."""
        known = min(count, len(self._tokenizer))
        return [*self._tokenizer.batch_decode([[each] for each in range(known)]), *[None] * (count - known)]

    def continuation(self, token_ids: list[int]) -> str:
        """Return the text of tokens that follow other text."""
        return self._decode([*self._anchor, *token_ids])[self._anchor_length :]

    def single_tokens(self, form: str) -> set[int]:
        """Return the tokens that spell a form, in any usual casing, with or without a leading space."""
        variants = {space + casing for casing in (form, form.lower(), form.title()) for space in ("", " ")}
        return {ids[0] for ids in map(self.encode, variants) if len(ids) == 1}

    def is_single_token(self, form: str) -> bool:
        return bool(self.single_tokens(form))

    def _decode(self, token_ids: list[int]) -> str:
        return str(self._tokenizer.decode(token_ids, clean_up_tokenization_spaces=False))

    def _look_up(self, token_id: int) -> str:
        spelling = self._tokenizer.convert_ids_to_tokens(token_id)
        if not isinstance(spelling, str):
            return f"<id:{token_id}>"
        text = self.continuation([token_id])
        if "\ufffd" not in text:
            return text
        if byte := _BYTE_FALLBACK.fullmatch(spelling):
            return f"\\x{byte[1].lower()}"
        return decode_byte_level(spelling) if set(spelling) <= BYTE_OF.keys() else text
