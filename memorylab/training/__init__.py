"""One run through time: rounds of learning, evaluations, callbacks and checkpoints."""
