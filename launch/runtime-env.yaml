# The submitting shell's variables do not reach a job: list those that it needs, such as AWS_REGION.
# On nodes without the dependencies, add:  pip: ["${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"]
env_vars:
  PYTHONUNBUFFERED: "1"
  RAY_USAGE_STATS_ENABLED: "0"
excludes: [/.git, /docs, /tests]
