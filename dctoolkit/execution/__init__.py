"""Running a method: the step iterator, checkpoints, parts and the classifier trainer."""
