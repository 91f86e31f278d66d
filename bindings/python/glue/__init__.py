"""The Python half of the binding. The Rust half holds this source, and loads it."""
