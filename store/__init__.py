"""Records, the event log that holds them, and the index derived from it."""
