"""All that a plugin's author sees: the protocol, the task, the run, options and the registry."""
