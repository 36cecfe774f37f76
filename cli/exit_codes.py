"""What the program's exit status means."""

DONE = 0
FAILURES = 1
"""Done with evaluation failures, or stopped by the provider or a cap."""
BAD_INPUT = 2
INTERRUPTED = 130
