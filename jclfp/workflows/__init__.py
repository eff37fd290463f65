"""The commands as Python functions: they join the other parts."""
