"""Dividing rows into episodes. `find.py` decides, from the marks that the other modules read and align."""
