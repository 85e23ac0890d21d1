"""The race: Opdock against its peers and the floors, side by side."""
