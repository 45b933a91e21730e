"""Which packages are bound to hardware, where their builds are, and what each build runs on."""
