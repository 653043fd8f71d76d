"""Running a job on workers: loading its data, stepping its rounds, and surviving the loss of workers."""
