"""The bound of a reference that is written in torch. docs/references.md explains the method."""
