"""Compiled acting and gradients on one CPU. The torch modules are the reference.

A back end computes a policy's actions and gradients, and may take whole passes of updates. It works on the torch
module's own weights and the torch optimizer's own state. comparison.py holds each fast path against the torch code at
start-up, so a change to that code needs the same change here before the kernels are used again.
"""
