"""`lumavm serve`: scripts and tools over HTTP, and the playground."""
