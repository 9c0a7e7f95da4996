"""Tables: from the cells of one file or many to ordered, checked rows."""
