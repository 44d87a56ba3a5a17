"""Exit statuses. A command that a signal cut short gives 128 plus its number, as shells do."""

ALERTED = 1
BAD_INPUT = 2
BY_SIGNAL = 128
INTERRUPTED = BY_SIGNAL + 2
CLOSED_PIPE = BY_SIGNAL + 13
