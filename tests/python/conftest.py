"""Settings for every Python test."""

from hypothesis import settings

settings.register_profile("strop", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("strop")
