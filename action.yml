name: hcloud-warden lint
description: Checks the annotations of Hetzner Cloud load balancers, and marks the lines in the pull request.

inputs:
  paths:
    description: The files and folders to check, one to a line. Each line is taken as it is, with no wildcards.
    default: .
  values:
    description: The files with hcloud-warden's own chart values, one to a line. A later one wins, as with Helm.
    default: ""
  strict:
    description: Whether a warning fails the step too.
    default: "false"
  fail-on-empty:
    description: Whether the step fails when there was nothing to check.
    default: "true"

runs:
  using: composite
  steps:
    # The inputs are passed as variables. Written into the command, they would be run as shell code.
    - shell: bash
      run: bash "$GITHUB_ACTION_PATH/scripts/lint-action.sh"
      env:
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_VALUES: ${{ inputs.values }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_FAIL_ON_EMPTY: ${{ inputs.fail-on-empty }}
