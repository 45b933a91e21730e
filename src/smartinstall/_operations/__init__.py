"""What smartinstall does, one function for each command. The command line, the API and conda's plugin call these."""
