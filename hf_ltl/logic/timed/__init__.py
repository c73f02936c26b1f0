"""Enforcement of rules with windows and data conditions: timed monitors, a zone-based search and a scheduler.

Time is discrete here. One unit is a second, or a day in a log of dates, and time 0 is the case's cutoff time.
"""
