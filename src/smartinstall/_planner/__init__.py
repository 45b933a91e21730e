"""Make a complete plan: uv chooses the ordinary packages' versions, and `_builds` chooses the builds.

Start at `resolver.Resolver.resolve`. uv never talks to the user's indexes: `server` shows it an index on loopback with
what the chosen installer would find for the target. `relax` looks for the ways out of a refusal.
"""
