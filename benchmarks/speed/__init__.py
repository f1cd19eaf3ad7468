"""The speed benchmark: this library and its peers, taking turns. See docs/speed.md."""
