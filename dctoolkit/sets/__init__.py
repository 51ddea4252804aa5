"""The set, its file and its exports."""
