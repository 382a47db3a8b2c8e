"""Token dataflow graphs: the lowering from `scf`, a simulator, and the proof that a graph completes exactly once."""
