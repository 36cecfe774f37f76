"""The commands as functions, for scripts and notebooks. Each module imports only what its functions need."""
