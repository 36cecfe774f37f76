"""What stored runs say: summaries, exports, pairing and statistics."""
