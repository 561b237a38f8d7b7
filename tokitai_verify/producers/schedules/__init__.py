"""Schedules: ordinary functions from stages to a kernel and its witnesses."""
