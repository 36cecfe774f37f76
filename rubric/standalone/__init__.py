"""`hemra grade`: the engine alone, as a task's verifier, with no sandbox or gateway."""
