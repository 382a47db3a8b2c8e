"""Seeded properties of the lowering, the simulator and the proof together."""

import functools
import gc
import random

import pytest
from dataflow import nests, trials

from qdlab.dataflow.one_shot import Proof


@pytest.fixture(autouse=True)
def _no_collection():
    """As in `qdlab.explore`: collecting among so many small objects is slow."""
    gc.disable()
    yield
    gc.enable()


@functools.cache
def published(seed):
    return trials.graph(nests.nest(seed), "nest")


def test_300_nests_are_accepted_and_simulate_equal_to_the_source():
    for seed in range(300):
        opposite = seed % 2, 3 - seed % 2  # two sets of inputs, between which both shared predicates flip
        assert trials.disagreement(nests.nest(seed), seed, opposite) is None, seed


@pytest.mark.parametrize("breakage", nests.BREAKAGES, ids=lambda each: each.__name__)
def test_a_witness_that_fires_other_than_once_was_rejected(breakage):
    shown = 0
    for seed in range(45):
        if trial := trials.trial_of_breakage(published(seed % 30), breakage, seed):
            miscounted, rejected, went_wrong = trial
            assert miscounted <= rejected, seed
            shown += went_wrong and bool(rejected)
    assert shown >= 10


def test_shuffling_the_operations_and_the_queries_changes_no_answer():
    rejected = 0
    for seed in range(60):
        rng, graph = random.Random(seed), trials.copy_of(published(seed % 30))
        for _ in range(seed % 3):
            rng.choice(nests.BREAKAGES)(graph, rng)
        proof = Proof(graph)
        answers = [proof.rejection(1), proof.rejection(2)]
        conclusions = {node: proof.conclusion(node) for node in graph.nodes}
        rejected += any(answers)
        for _ in range(3):
            rng.shuffle(graph.nodes)
            proof = Proof(graph)
            assert [proof.rejection(2), proof.rejection(1)] == answers[::-1], seed
            assert {node: proof.conclusion(node) for node in graph.nodes} == conclusions, seed
    assert 15 < rejected < 45
