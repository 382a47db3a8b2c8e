"""Compare the sizes that the IR gives autodiff stacks with what a launch needs."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from qdlab.compilers.quadrants.execute.arena import Arena
from qdlab.execute.protocol import ShortStack
from qdlab.languages.quadrants.lower import storage
from qdlab.trace import Step

_SIZE: Final = re.compile(r"stack alloc \(max_size=([1-9]\d*)")


def shortest(steps: Sequence[Step], probe: Callable[[Step], Arena], options: Mapping[str, str]) -> ShortStack | None:
    if not _SIZE.search(steps[-1].text):
        return None
    sizer = next(step for step in steps if _SIZE.search(step.text))
    arena = probe(sizer)
    sizes = {op: int(found[1]) for op in sizer.ops if (found := _SIZE.search(op.form.text))}
    depths = {op: arena.slot(storage.DEEPEST, op.id) for op in sizes}
    op = max(sizes, key=lambda each: depths[each] - sizes[each])
    if depths[op] <= sizes[op]:
        return None
    is_chosen = options.get("ad_stack_size", "0") != "0"
    option = f"ad_stack_size={1 << max(depths.values()).bit_length()}"
    return ShortStack(None if is_chosen else sizer, sizes[op], depths[op], op, option)
