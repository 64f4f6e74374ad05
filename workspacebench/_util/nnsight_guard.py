"""This module lets anyio, and so Inspect, work in a process that has imported nnsight, whichever of them came first.

nnsight adds `save` to `object`. anyio defines some classes late, and refuses any whose attribute has no annotation.
"""

from anyio import TypedAttributeSet

TypedAttributeSet.__annotations__ = {**TypedAttributeSet.__annotations__, "save": object}
