"""Opdock's Python side. It runs in the interpreter that the package was built for."""
