"""Building admitted plans, and running them under guards."""
