"""Choose the builds for a request and a machine. docs/architecture.md describes the algorithm.

Start at `resolver.resolve`. Nothing here changes anything, and indexes are seen only through `inputs.Repository`.
"""
