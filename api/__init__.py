"""HEMRA's jobs as typed functions; the one place that wires the actors up."""
