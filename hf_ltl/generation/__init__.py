"""The sampling loop that prediction, simulation and training rollouts share, and its tensor operations.

A *symbol* is an activity's index among the model's activities. A *choice* is a symbol or, in the last position, EOS.
"""
