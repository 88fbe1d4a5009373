"""Direct numerical simulation of a plane channel."""
