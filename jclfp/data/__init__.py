"""Files to arrays: the only code that parses users' files."""
