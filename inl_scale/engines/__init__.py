"""Ways to start a job: in-process, torchrun, Ray Train."""
