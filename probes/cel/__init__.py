"""CEL with exact numbers. The library parses, checks types and supplies the functions on text and time.

Its own evaluator has only binary fractions and 64-bit integers, so the operators run here.
"""
