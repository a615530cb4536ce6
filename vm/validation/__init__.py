"""Validators, compiled from types."""
