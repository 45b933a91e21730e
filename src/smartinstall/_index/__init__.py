"""Reading package indexes: pages, the insides of remote wheels, and recorded snapshots."""
