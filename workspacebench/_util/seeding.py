"""This module holds hashes and random draws that depend on content alone, so that any subset of a run
repeats itself.
"""

import hashlib
import json
import random


def digest(*parts: object) -> str:
    """Return the SHA-256 of JSON-serialisable parts."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def seeded(*parts: object) -> random.Random:
    return random.Random(int(digest(*parts)[:16], 16))
