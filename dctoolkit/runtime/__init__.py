"""Running a loop: the step iterator, checkpoints and workers."""
