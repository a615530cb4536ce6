"""What an install offers to lma scripts, and the gate that every call passes."""
