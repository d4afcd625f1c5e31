"""`split`: from a whole model to a measured, tuned and proved pipeline.

A model's *units* are its layers, and the modules with weights around them. The rest of its forward
is *glue*: masks, positions, the loss. Every stage runs the model's own forward. It calls its own
units, and for earlier ones it supplies what it has received.
"""
