"""Turns a PyTorch module and its loss into a program of lockstep's own operators."""
