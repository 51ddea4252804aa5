"""The methods that ship with dctoolkit. Each module with a hook is one entry point."""
