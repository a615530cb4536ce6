"""`--executor ray`: workers compute, and the driver keeps all that has to be in one place."""
