"""This module holds languages by ISO code.

Each group of five serves as its members' options, so the options give nothing away.
"""

from workspacebench._util.errors import BenchError
from workspacebench.core.items import LANGUAGE_ROLE, Item
from workspacebench.datasets.options import Spares

_GROUPS = (
    {
        "es": "Spanish español 西班牙语",
        "fr": "French français 法语",
        "it": "Italian italiano 意大利语",
        "pt": "Portuguese português 葡萄牙语",
        "ro": "Romanian română 罗马尼亚语",
    },
    {
        "de": "German Deutsch 德语",
        "nl": "Dutch Nederlands 荷兰语",
        "sv": "Swedish svenska 瑞典语",
        "fi": "Finnish suomi 芬兰语",
        "hu": "Hungarian magyar 匈牙利语",
    },
    {
        "pl": "Polish polski 波兰语",
        "cs": "Czech čeština 捷克语",
        "ru": "Russian русский 俄语",
        "uk": "Ukrainian українська 乌克兰语",
        "el": "Greek ελληνικά 希腊语",
    },
    {
        "ar": "Arabic العربية 阿拉伯语",
        "he": "Hebrew עברית 希伯来语",
        "fa": "Persian Farsi فارسی 波斯语",
        "tr": "Turkish Türkçe 土耳其语",
        "hi": "Hindi हिन्दी हिंदी 印地语",
    },
    {
        "ja": "Japanese 日本語 日语",
        "ko": "Korean 한국어 韩语",
        "th": "Thai ภาษาไทย 泰语",
        "vi": "Vietnamese 越南语",
        "id": "Indonesian 印尼语",
    },
)
_NAMES = {code: names.split() for group in _GROUPS for code, names in group.items()}


def add_language(items: list[Item], spares: Spares) -> list[Item]:
    """Make each item's language one of its targets."""
    return [_with_language(item) for item in items]


def add_language_options(items: list[Item], spares: Spares) -> list[Item]:
    return [
        item.replace(distractors={LANGUAGE_ROLE: _neighbours(item.targets[LANGUAGE_ROLE][0])} | item.distractors)
        if LANGUAGE_ROLE in item.targets
        else item
        for item in items
    ]


def _with_language(item: Item) -> Item:
    if LANGUAGE_ROLE in item.targets:
        return item
    if item.language not in _NAMES:
        raise BenchError(
            f"Item {item.id!r} needs `language`, as one of {' '.join(_NAMES)}, or else its language's names in "
            f"`targets.language`. It has {item.language!r}."
        )
    return item.replace(targets=item.targets | {LANGUAGE_ROLE: _NAMES[item.language]})


def _neighbours(name: str) -> list[str]:
    groups = [[_NAMES[code][0] for code in group] for group in _GROUPS]
    return [other for other in next((group for group in groups if name in group), groups[1]) if other != name][:4]
