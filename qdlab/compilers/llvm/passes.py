"""The passes that llvmlite can run one at a time, by the names that `opt` gives them."""

import difflib
from typing import Final

FOLD: Final = "fold-globals"
METHODS: Final = {
    "adce": "aggressive_dce",
    "aggressive-instcombine": "aggressive_instcombine",
    "always-inline": "always_inliner",
    "argpromotion": "argument_promotion",
    "break-crit-edges": "break_critical_edges",
    "constmerge": "constant_merge",
    "dce": "dead_code_elimination",
    "deadargelim": "dead_arg_elimination",
    "dse": "dead_store_elimination",
    "function-attrs": "post_order_function_attributes",
    "globaldce": "global_dead_code_eliminate",
    "globalopt": "global_opt",
    "instcombine": "instruction_combine",
    "instnamer": "instruction_namer",
    "ipsccp": "ipsccp",
    "jump-threading": "jump_threading",
    "lcssa": "lcssa",
    "loop-deletion": "loop_deletion",
    "loop-reduce": "loop_strength_reduce",
    "loop-rotate": "loop_rotate",
    "loop-simplify": "loop_simplify",
    "loop-unroll": "loop_unroll",
    "loop-unroll-and-jam": "loop_unroll_and_jam",
    "lower-atomic": "lower_atomic",
    "lower-invoke": "lower_invoke",
    "lower-switch": "lower_switch",
    "memcpyopt": "mem_copy_opt",
    "mergefunc": "merge_functions",
    "mergereturn": "unify_function_exit_nodes",
    "newgvn": "new_gvn",
    "partial-inliner": "partial_inliner",
    "reassociate": "reassociate",
    "reg2mem": "register_to_memory",
    "rpo-function-attrs": "rpo_function_attrs",
    "sccp": "sccp",
    "simplifycfg": "simplify_cfg",
    "sink": "sinking",
    "sroa": "sroa",
    "strip-dead-prototypes": "strip_dead_prototype",
    "tailcallelim": "tail_call_elimination",
}
LEVELS: Final = {f"default<O{level}>": level for level in range(4)}
DEFAULT: Final = (
    *("always-inline", "sroa", "instcombine", "simplifycfg", "sccp", "reassociate", "jump-threading"),
    *("loop-rotate", "loop-unroll", "newgvn", "memcpyopt", "dse", "adce", "instcombine", "simplifycfg"),
)
"""No pass here works across functions, so none can cure a global behind the back of `--fold-globals`."""
KNOWN: Final = (*METHODS, *LEVELS, FOLD)
_NEAREST: Final = {"mem2reg": "sroa", "gvn": "newgvn", "early-cse": "newgvn", "inline": "default<O1>"}


def nearest(name: str) -> str | None:
    return _NEAREST.get(name) or next(iter(difflib.get_close_matches(name, KNOWN, n=1)), None)
