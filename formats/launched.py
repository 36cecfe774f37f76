"""What HEMRA adds to the folder of a trial that it launched. No container can reach these files."""

from typing import Literal

from msgspec import Struct

Network = Literal["none", "gateway", "bridge"]

RECORDED = "hemra/"
"""Holds `artifacts`, laid out as Harbor's own, with the workspace; each step's instruction.md; and the note."""
NOTE = f"{RECORDED}trial.json"


class Denial(Struct):
    """Why the verifier's reward cannot be trusted, whatever it is."""

    cause: Literal["verifier_network", "verifier_gateway", "verifier_not_fenced"]
    detail: str


class TrialNote(Struct):
    verifier_network: Network
    dataset: str | None = None
    denial: Denial | None = None
