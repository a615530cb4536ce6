"""Talking to models: messages, schema dialects, one adapter for each wire format, one transport."""
