"""One module for each form that data arrives in."""
