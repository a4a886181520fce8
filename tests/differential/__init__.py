"""Random calls, by every route and means, against direct sums. `python -m tests.differential` runs many."""
