"""The `tokitai-prove` command."""
