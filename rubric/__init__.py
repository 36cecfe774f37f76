"""The rubric engine. It runs inside the sandbox, so it imports only `formats` and msgspec."""
