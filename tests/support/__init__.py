"""What tests and benchmarks share: a scripted provider, trials, a project folder, an engine and peers."""
