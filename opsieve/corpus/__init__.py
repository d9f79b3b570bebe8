"""What is remembered: the case file format, corpus folders and the shipped cases."""
