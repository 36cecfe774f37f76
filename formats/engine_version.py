"""The version of the prompts, and of how evidence is shown to a model."""

# Increase this number only when prompts or the rendering of evidence change. Doing so makes every verdict outdated,
# and new rewards of `hemra grade` no longer pair with older ones.
ENGINE_VERSION = 2
