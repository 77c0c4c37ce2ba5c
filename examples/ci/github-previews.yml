# Gives each pull request a preview, and removes it when that is closed. A fork gets none. Keep it as
# .github/workflows/trueup-previews.yml. It needs an environment "pr-*" in trueup.hcl.
#
# Variables: those of trueup.yml, and
#            TRUEUP_PREVIEWS       `true` turns this workflow on
# Secrets:   TRUEUP_PREVIEW_TOKEN  a token that may deploy, in the environment `preview`. Whoever can push
#                                  a branch can use it, unless that environment requires a reviewer.
#                                  On Nomad it must be a management token
name: trueup previews

on:
  pull_request:
    types: [opened, reopened, synchronize, closed]

permissions:
  contents: read
  pull-requests: write

env:
  TRUEUP_RELEASE_URL: ${{ vars.TRUEUP_RELEASE_URL }}
  TRUEUP_ADDR: ${{ vars.TRUEUP_ADDR }}
  TRUEUP_CA: ${{ vars.TRUEUP_CA }}

jobs:
  preview:
    if: vars.TRUEUP_PREVIEWS == 'true' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    environment: preview
    concurrency: trueup-preview-${{ github.event.pull_request.number }}
    env:
      NUMBER: ${{ github.event.pull_request.number }}
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
      - name: Install trueup
        run: |
          mkdir "$RUNNER_TEMP/trueup" && cd "$RUNNER_TEMP/trueup"
          curl -fsSL -O "$TRUEUP_RELEASE_URL/trueup-linux-x86_64" -O "$TRUEUP_RELEASE_URL/SHA256SUMS"
          sha256sum --check --ignore-missing SHA256SUMS
          install trueup-linux-x86_64 trueup && pwd >> "$GITHUB_PATH"
          if [ -n "$TRUEUP_CA" ]; then echo "$TRUEUP_CA" > ca.pem && echo "TRUEUP_CACERT=$PWD/ca.pem" >> "$GITHUB_ENV"; fi
      - name: Apply the preview
        if: github.event.action != 'closed'
        env:
          TRUEUP_TOKEN: ${{ secrets.TRUEUP_PREVIEW_TOKEN }}
          GITHUB_TOKEN: ${{ github.token }}
        run: trueup apply --env "pr-$NUMBER" --comment
      - name: Destroy the preview
        if: github.event.action == 'closed'
        env:
          TRUEUP_TOKEN: ${{ secrets.TRUEUP_PREVIEW_TOKEN }}
          GITHUB_TOKEN: ${{ github.token }}
        # The closed branch's own trueup.hcl may be broken.
        run: |
          trueup destroy --env "pr-$NUMBER" --comment --yes ||
            trueup destroy --env "pr-$NUMBER" --comment --yes --ref "origin/$GITHUB_BASE_REF"
