"""EDT and its rivals, behind one interface."""
