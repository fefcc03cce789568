"""The shell commands. Each imports only what it uses."""
