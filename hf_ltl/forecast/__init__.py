"""Time and attribute features, and the forecasting heads for the next activity, its time and its attribute values.

A symbol is an activity's index in the model's list of activities.
"""
