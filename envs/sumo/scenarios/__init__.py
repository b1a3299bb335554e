"""Finding, loading, copying and generating scenarios."""
