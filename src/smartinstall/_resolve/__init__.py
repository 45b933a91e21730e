"""From a request and a machine to a plan. Indexes are read through `Indexes`; nothing is changed."""
