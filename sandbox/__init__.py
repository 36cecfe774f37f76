"""Where a judge runs, and what it may see."""
