"""A mixture of experts: its model, its data, its training and its server."""
