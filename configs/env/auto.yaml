# The simulator that the dataset names, or none if it names none.
