# Applies to every run, on top of any --profile. Set no key here that a cluster profile sets.
cores: all
