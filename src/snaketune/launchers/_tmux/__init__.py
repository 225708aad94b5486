"""Runs a list of shell commands in tmux windows, each on GPUs of its own."""
