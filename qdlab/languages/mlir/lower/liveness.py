"""When a tensor's buffer can be reused."""

from qdlab.languages.mlir.bindings import Operation, Value, ir


def dies_at(value: Value, user: Operation) -> bool:
    """Whether `user` is certain to be the only use of this instance of the value from here on."""
    user, owner = user.operation, value.owner
    is_argument = isinstance(owner, ir.Block)
    block = owner if is_argument else owner.operation.block
    shared = owner.owner.name == "scf.forall" if is_argument else owner.name == "arith.constant"
    if shared or block != user.block:
        return False
    later = 0
    for use in value.uses:
        other = use.owner.operation
        while other.parent is not None and other.block != block:
            other = other.parent.operation
        later += other.parent is None or not other.is_before_in_block(user)
    return later == 1
