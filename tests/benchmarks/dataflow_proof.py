"""The one-shot check's time as the graph grows, and its record on random nests and on graphs broken on purpose.

python tests/benchmarks/dataflow_proof.py [--nests 10000] [--broken 1000]
"""

import argparse
import gc
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from dataflow import nests, trials

from qdlab.dataflow.one_shot import Proof


def seconds(graph):
    """What `seconds.one_shot` measures, with the collector off as it is there, in CPU time."""
    gc.disable()
    started = time.process_time()
    rejections = Proof(graph).rejections()
    taken = time.process_time() - started
    gc.enable()
    assert not rejections
    return taken


def scaling():
    graphs = {f"k={k}": trials.graph(nests.ladder(k), "f") for k in (5, 100, 1000)}
    graphs["200 deep"] = trials.graph(nests.tower(200), "f")
    rounds = [{name: seconds(graph) for name, graph in graphs.items()} for _ in range(7)]
    best = {name: min(each[name] for each in rounds) for name in graphs}
    for name, graph in graphs.items():
        print(f"{name:>9}: {len(graph.nodes):6,} operations, {best[name] * 1000:8.2f} ms")
    ratio = best["k=1000"] / best["k=100"]
    print(f"k=1000 costs {ratio:.1f} times k=100 (at most 15)")
    return ratio <= 15 and best["k=5"] < 0.030


def agreement(count):
    wrong = {seed: said for seed in range(count) if (said := trials.disagreement(nests.nest(seed), seed))}
    print(f"{count - len(wrong):,} of {count:,} nests are accepted and simulate equal to the source", *wrong.items())
    return not wrong


def soundness(count):
    tallies = {breakage: Counter() for breakage in nests.BREAKAGES}
    for seed in range(count):
        graph = trials.graph(nests.nest(seed), "nest")
        for breakage, tally in tallies.items():
            if trial := trials.trial_of_breakage(graph, breakage, seed):
                miscounted, rejected, _ = trial
                tally.update(graphs=1, rejected=bool(rejected), miscounted=bool(miscounted))
                tally.update(missed=bool(miscounted - rejected))
    for breakage, tally in tallies.items():
        print(f"{breakage.__name__:>18}:", ", ".join(f"{int(number):,} {name}" for name, number in tally.items()))
    return not any(tally["missed"] for tally in tallies.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nests", type=int, default=10_000)
    parser.add_argument("--broken", type=int, default=1000)
    options = parser.parse_args()
    sys.exit(not all([scaling(), soundness(options.broken), agreement(options.nests)]))
