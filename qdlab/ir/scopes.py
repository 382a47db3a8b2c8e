"""Whether every value is defined where it is used."""

import weakref
from typing import Final

from qdlab.ir.model import NOWHERE, Listing, Role

# A task may name a bound that it defines itself, and a jump names its loop or its mask.
_EXEMPT: Final = Role.TASK | Role.BREAK | Role.CONTINUE
_SPECIAL: Final = _EXEMPT | Role.DECOR | Role.SECTION | Role.DANGLING | Role.LABEL
_known: Final = weakref.WeakKeyDictionary[Listing, int | None]()


def misuse(listing: Listing) -> int | None:
    """The line of the first operation that uses a value which is defined later, out of its sight, or nowhere.

    It is remembered, so an adapter can have it worked out while the compiler is still at work.
    """
    if listing not in _known:
        found = _first_misuse(listing)
        # With basic blocks, the order of the lines says nothing, and the compiler's verifier is asked.
        _known[listing] = None if found is None or any(op.form.role & Role.LABEL for op in listing.ops) else found
    return _known[listing]


def _first_misuse(listing: Listing) -> int | None:
    visible: set[int] = set()
    outer: list[tuple[int, list[int]]] = []
    scope, defined, latest = NOWHERE, list[int](), NOWHERE
    for at, (identity, form, operands, parent, _, _) in enumerate(listing.ops):
        role = form.role & _SPECIAL
        if role & Role.DECOR:
            continue
        if parent != scope and parent == latest:
            outer.append((scope, defined))
            scope, defined = parent, []
        while parent != scope and outer:
            visible.difference_update(defined)
            scope, defined = outer.pop()
        if role & Role.SECTION and outer:  # what one region defines, the next cannot see
            visible.difference_update(defined)
        if (role & Role.DANGLING or not visible.issuperset(operands)) and not role & _EXEMPT:
            unseen = set(operands) - visible
            if not unseen or any(op.id in unseen for op in listing.ops):
                return at
        visible.add(identity)
        defined.append(latest := identity)
    return None
