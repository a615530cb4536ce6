"""Events, and the places that they go."""
