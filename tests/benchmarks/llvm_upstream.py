"""Run functions of LLVM's own tests, each under its RUN line's passes, and report the share that gets a verdict.

    python tests/benchmarks/llvm_upstream.py LLVM/llvm/test/Transforms [--each 200] [--seed 0] [--keep FOLDER]

It draws as many functions from each of six folders, cuts each out with `llvm-extract`, and makes its arguments up.
One that this `opt` cannot read, or take through its RUN line, is counted apart, and another is drawn. With --keep, the
modules and their verdicts stay in that folder, and a second run repeats only those that did not agree.
"""

import argparse
import collections
import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import qdlab
from qdlab.errors import QdlabError

FOLDERS = ("InstCombine", "GVN", "LICM", "IndVarSimplify", "LoopVectorize", "SLPVectorizer")
DECIDED = ("agrees", "user-error", "miscompiled", "imprecise")
DEFINITION = re.compile(r"^define [^@]*@([-\w.$]+)\(", re.MULTILINE)
RUN_LINE = re.compile(r"^;+ *RUN:.*\n", re.MULTILINE)


def drawn(folder, seed):
    """All its functions, in a seeded order."""
    texts = {path: path.read_text(errors="replace") for path in sorted(folder.rglob("*.ll"))}
    functions = [(path, name) for path, text in texts.items() for name in DEFINITION.findall(text)]
    random.Random(seed).shuffle(functions)
    return [(path, name, "".join(RUN_LINE.findall(texts[path]))) for path, name in functions]


def judge(path, name, run_lines, module, given):
    """The verdict and the message."""
    extract = [given.extract, "-S", "--recursive", "--keep-const-init", f"--func={name}", path, "-o", "-"]
    done = subprocess.run(extract, capture_output=True, text=True, errors="replace")
    if done.returncode:
        return "unreadable", done.stderr
    module.write_text(run_lines + done.stdout)
    try:
        trace = qdlab.explore(module, entry=name, passes="run", opt=given.opt, timeout=120)
    except QdlabError as error:
        return "unreadable", str(error)
    return "unreadable" if trace.verdict == "rejected" else trace.verdict, trace.message


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--opt", default="opt-22")
    parser.add_argument("--extract", default="llvm-extract-22")
    given = parser.parse_args()
    total = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        kept = given.keep or Path(scratch)
        kept.mkdir(exist_ok=True)
        for folder in FOLDERS:
            verdicts = collections.Counter()
            for path, name, run_lines in drawn(given.folder / folder, given.seed):
                if verdicts.total() - verdicts["unreadable"] == given.each:
                    break
                label = "-".join([*path.relative_to(given.folder).with_suffix("").parts, name[:80]])
                record = kept / f"{label}.json"
                verdict, message = json.loads(record.read_text()) if record.exists() else (None, "")
                if verdict != "agrees":
                    verdict, message = judge(path, name, run_lines, kept / f"{label}.ll", given)
                    record.write_text(json.dumps([verdict, message]))
                verdicts[verdict] += 1
                if verdict != "agrees":
                    print(f"{label}: {verdict}: {' '.join(message.split())[:400]}", flush=True)
            print(f"{folder}: {dict(verdicts)}", flush=True)
            total += verdicts
    readable, decided = total.total() - total["unreadable"], sum(total[each] for each in DECIDED)
    print(f"{dict(total)}\ndecided: {decided} of {readable} functions ({decided / readable:.1%})")
    return bool(total["miscompiled"]) or decided < 0.8 * readable


if __name__ == "__main__":
    sys.exit(main())
